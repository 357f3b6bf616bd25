import numpy as np

import stoker

with stoker.Channel("cpu") as channel:
    weights, first, second = (channel.put(np.zeros(2, np.float32)) for _ in range(3))
    for step in range(1, 301):
        with channel.tape(weights) as tape:
            [gradient] = tape.gradients(channel.apply("ReduceSum", (weights - 3) ** 2))
        weights, first, second = channel.apply("Adam", 0.1, step, weights, gradient, first, second, outputs=3)
    print(weights.numpy().round(2))
# Output: [3. 3.]
