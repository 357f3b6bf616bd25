// Operators that the host registers, on the accelerator named DEVICE.
#include "rig.hpp"

using namespace rig;

namespace {

// Not a whole number of blocks.
constexpr size_t COUNT = 1000;

stoker::Module module() {
  stoker::CompileOptions options;
  options.device = DEVICE;
  options.source = stoker::Device(DEVICE).type() == "gpu" ? R"(
    extern "C" __global__ void twice_plus(const float *a, const float *b, float *y, long long count) {
      long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x;
      if (i < count) y[i] = 2 * a[i] + b[i];
    })" : R"(
    __kernel void twice_plus(__global const float *a, __global const float *b, __global float *y, long count) {
      long i = get_global_id(0);
      if (i < count) y[i] = 2 * a[i] + b[i];
    })";
  return stoker::Module(options);
}

stoker::OpDefinition launched(const stoker::Module &module) {
  stoker::OpDefinition definition{"TwicePlus"};
  definition.input_count = 2, definition.output_count = 1;
  definition.module = module.get(), definition.symbol = "twice_plus";
  return definition;
}

// Runs the operator between two built-in ones, which its stream must order.
void check_twice_plus(const Channel &channel, size_t count = COUNT) {
  const Op negate("Neg");
  Tensor a = channel.apply(negate, {channel.put(Floats(count, 3))}), b = channel.put(Floats(count, 1));
  Tensor y = channel.apply(negate, {channel.apply(Op("TwicePlus"), {a, b})});
  CHECK(y.device() == a.device() && floats(y) == Floats(count, 5));
}

void on_host(const OpCall &call) {
  CHECK(!call.device_stream());
  for (size_t i = 0; i < COUNT; i++) call.output<float>(0)[i] = 2 * call.input<float>(0)[i] + call.input<float>(1)[i];
}

}  // namespace

TEST(a_modules_kernel_is_launched_on_the_channels_stream) {
  const Registration registration(launched(module()));
  Channel channel(DEVICE);
  for (size_t count : {COUNT, size_t(2), size_t(0)}) check_twice_plus(channel, count);
  CHECK_EQ(number_in(channel, "fallbacks"), 0);
  CHECK_THROWS(check_twice_plus(Channel("cpu")), STOKER_E_UNSUPPORTED, "its only kernel is for " DEVICE);
}

TEST(a_callback_beside_a_modules_kernel_serves_the_cpu) {
  const stoker::Module code = module();
  stoker::OpDefinition definition = launched(code);
  definition.kernel = on_host, definition.input_count = 0;
  CHECK_THROWS(Registration{definition}, STOKER_E_ARGUMENT, "needs input_count");
  definition.input_count = 2;
  const Registration registration(definition);
  CHECK_CONTAINS(Op::list().c_str(), "\"devices\":[\"cpu\",\"" DEVICE "\"]");
  check_twice_plus(Channel("cpu"));
  check_twice_plus(Channel(DEVICE));
}

TEST(a_callback_for_the_device_gets_its_memory_and_a_stream) {
  const stoker::Kernel kernel = module().kernel("twice_plus");
  stoker_stream lent = 0;
  stoker::OpDefinition definition{"TwicePlus", [&](const OpCall &call) {
                                    lent = call.stream;
                                    kernel.launch(call.device_stream(), {{16, 1, 1}, {64, 1, 1}}, call.input<float>(0),
                                                  call.input<float>(1), call.output<float>(0), int64_t(COUNT));
                                  }};
  definition.device = stoker::Device(DEVICE).type();
  const Registration registration(definition);
  Channel channel(DEVICE);
  check_twice_plus(channel);
  CHECK_EQ(number_in(channel, "fallbacks"), 0);
  CHECK_STATUS(stoker_release(lent), STOKER_E_HANDLE);
}

TEST(any_other_callback_gets_copies_in_host_memory_unless_that_is_forbidden) {
  const Registration registration({"TwicePlus", on_host});
  Channel channel(DEVICE);
  check_twice_plus(channel);
  CHECK_EQ(number_in(channel, "fallbacks"), 1);
  stoker::flags::set("STOKER_EAGER_STRICT", "1");
  CHECK_THROWS(check_twice_plus(channel), STOKER_E_UNSUPPORTED, "TwicePlus");
}

int main(int argc, char **argv) { return check_main(argc, argv); }
