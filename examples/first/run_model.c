#include <stdio.h>
#include <stoker.h>

int main(void) {
  float elements[] = {0, 1, 2};
  const int64_t shape[] = {3};
  stoker_array input = {elements, sizeof elements, shape, 1, STOKER_DTYPE_FLOAT32}, output;
  stoker_handle model, channel, x, y;
  if (stoker_model_load("examples/data/line.onnx", NULL, &model) || stoker_channel_create("cpu", NULL, &channel) ||
      stoker_tensor_put(channel, &input, &x) || stoker_model_run(model, channel, NULL, &x, 1, STOKER_FOREVER, &y, 1) ||
      stoker_tensor_value(y, STOKER_FOREVER, &output)) {
    fprintf(stderr, "%s\n", stoker_last_error());
    return 1;
  }
  printf("%g\n", ((const float *)output.data)[2]);
  stoker_release(y), stoker_release(x), stoker_release(channel), stoker_release(model);
}
// Output: 5
