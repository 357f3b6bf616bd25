sed 's/"example"/"npu"/' examples/plugin/example.c >npu.c  # then put your driver's calls in it
cc -shared -fPIC -fvisibility=hidden $(pkg-config --cflags stoker) npu.c -o npu.so
stoker check npu --plugin npu.so >report.txt && echo "npu conforms"
# Output: npu conforms
