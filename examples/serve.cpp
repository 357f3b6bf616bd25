// Embeds token sequences with MiniLM for several client threads. Workers run whatever is waiting as one batch.
//
//     echo 101 7592 2088 102 | serve MODEL.onnx [DEVICE]
//
// Each line of the input is a sequence, and the same line of the output is its embedding.

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <future>
#include <iostream>
#include <iterator>
#include <mutex>
#include <sstream>
#include <stoker.hpp>
#include <stoker/ops.hpp>
#include <thread>

namespace ops = stoker::ops;
using stoker::Tensor;
using Tokens = std::vector<int64_t>;
using Embedding = std::vector<float>;

constexpr size_t CLIENTS = 8, WORKERS = 2, MAX_BATCH = 16, MAX_TOKENS = 512;

struct Request {
  Tokens tokens;
  std::promise<Embedding> answer;
};

// One row for each request: the mean of its tokens' states, scaled to length 1.
static Tensor embed_batch(const stoker::Model &model, const stoker::Channel &channel,
                          const std::vector<Request *> &batch) {
  size_t longest = 0;
  for (const Request *request : batch) longest = std::max(longest, request->tokens.size());
  Tokens padded, present;
  for (const Request *request : batch) {
    for (size_t i = 0; i < longest; i++) {
      present.push_back(i < request->tokens.size());
      padded.push_back(present.back() ? request->tokens[i] : 0);
    }
  }
  const std::vector<int64_t> shape{int64_t(batch.size()), int64_t(longest)};
  const Tensor ids = channel.put(padded, shape), mask = channel.put(present, shape);
  const Tensor types = channel.zeros(shape, STOKER_DTYPE_INT64);

  // The mask hides the padding from attention, and then leaves it out of the sum.
  const auto outputs = model.run(channel, {{"input_ids", ids}, {"attention_mask", mask}, {"token_type_ids", types}});
  const Tensor kept = ops::where(mask(stoker::ellipsis, stoker::new_axis) == 1, outputs.at("last_hidden_state"), 0);
  const Tensor sums = ops::reduce_sum(kept, {1});
  return sums / ops::reduce_l2(sums, {-1});
}

class Server {
 public:
  Server(const std::string &path, const std::string &device) : model_(path) {
    for (size_t i = 0; i < WORKERS; i++) channels_.emplace_back(device);
    for (const stoker::Channel &channel : channels_) workers_.emplace_back(&Server::work, this, std::cref(channel));
  }

  ~Server() {
    std::unique_lock lock(mutex_);
    closed_ = true;
    lock.unlock();
    changed_.notify_all();
    for (std::thread &worker : workers_) worker.join();
    std::cerr << answered_ << " sequences in " << batches_ << " batches\n";
  }

  // Any thread may call this.
  std::future<Embedding> embed(Tokens tokens) {
    if (tokens.empty() || tokens.size() > MAX_TOKENS) throw std::length_error("a sequence has 1 to 512 tokens");
    const std::lock_guard lock(mutex_);
    changed_.notify_one();
    return waiting_.emplace_back(Request{std::move(tokens), {}}).answer.get_future();
  }

 private:
  // The workers share the model and its weights. Each has its own channel, so that they run at the same time.
  void work(const stoker::Channel &channel) {
    for (;;) {
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [&] { return closed_ || !waiting_.empty(); });
      if (waiting_.empty()) return;
      std::deque<Request> taken;
      std::vector<Request *> batch;
      for (; !waiting_.empty() && batch.size() < MAX_BATCH; waiting_.pop_front())
        batch.push_back(&taken.emplace_back(std::move(waiting_.front())));
      lock.unlock();
      answer(channel, batch);
    }
  }

  void answer(const stoker::Channel &channel, const std::vector<Request *> &batch) try {
    const Embedding rows = embed_batch(model_, channel, batch).to_vector<float>();
    const size_t width = rows.size() / batch.size();
    for (size_t i = 0; i < batch.size(); i++)
      batch[i]->answer.set_value(Embedding(rows.begin() + i * width, rows.begin() + (i + 1) * width));
    answered_ += batch.size();
    batches_++;
  } catch (const stoker::Error &) {
    // One token outside the vocabulary fails the whole batch, but only its own client should hear of that.
    if (batch.size() == 1) return batch[0]->answer.set_exception(std::current_exception());
    for (Request *request : batch) answer(channel, {request});
  }

  const stoker::Model model_;
  std::vector<stoker::Channel> channels_;
  std::vector<std::thread> workers_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Request> waiting_;
  bool closed_ = false;
  std::atomic<size_t> answered_{0}, batches_{0};
};

static std::string ask(Server &server, const std::string &line) try {
  std::istringstream words(line);
  Tokens tokens(std::istream_iterator<int64_t>(words), {});
  if (!words.eof()) throw std::invalid_argument("a token is not an integer");
  std::ostringstream reply;
  for (float element : server.embed(std::move(tokens)).get()) reply << element << ' ';
  return reply.str();
} catch (const std::exception &error) {
  return std::string("error: ") + error.what();
}

int main(int argc, char **argv) try {
  if (argc < 2) throw std::invalid_argument("the arguments are MODEL.onnx [DEVICE]");
  Server server(argv[1], argc > 2 ? argv[2] : "cpu");
  std::vector<std::string> lines;
  for (std::string line; std::getline(std::cin, line);) lines.push_back(line);

  std::vector<std::thread> clients;
  for (size_t first = 0; first < CLIENTS; first++) {
    clients.emplace_back([&, first] {
      for (size_t i = first; i < lines.size(); i += CLIENTS) lines[i] = ask(server, lines[i]);
    });
  }
  for (std::thread &client : clients) client.join();
  for (const std::string &reply : lines) std::cout << reply << '\n';
} catch (const std::exception &error) {
  std::cerr << "serve: " << error.what() << '\n';
  return 1;
}
