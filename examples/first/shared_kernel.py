import ctypes

import stoker

cache = stoker.Cache("./kernels")  # for a cluster: "./kernels;redis://host"
module = stoker.Source(text="int twice(int x) { return 2 * x; }", cache=cache).compile()
print(module.function("twice", ctypes.c_int, ctypes.c_int)(21))
# Output: 42
