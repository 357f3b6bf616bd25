import numpy as np

import stoker

with stoker.Channel("cpu") as channel:
    x, w = channel.put(np.eye(2, dtype=np.float32)), channel.zeros((2, 1))
    for _ in range(20):
        with channel.tape(w) as tape:
            loss = stoker.ops.reduce_mean((x @ w - 3) ** 2)
            (gradient,) = tape.gradients(loss)
        w = w - 0.5 * gradient
    print(w.numpy().round(3).tolist())  # the only call here that waits
# Output: [[3.0], [3.0]]
