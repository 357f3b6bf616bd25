import stoker
from stoker import ops

with stoker.Channel("cpu") as channel:
    weights, first, second = [channel.zeros(2)] * 3
    for step in range(1, 301):
        with channel.tape(weights) as tape:
            [gradient] = tape.gradients(ops.reduce_sum((weights - 3) ** 2))
        weights, first, second = ops.adam(0.1, step, weights, gradient, first, second, outputs=3)
    print(weights.numpy().round(2))
# Output: [3. 3.]
