// A real Redis server that a test starts on loopback.
#pragma once

#include <arpa/inet.h>
#include <sys/socket.h>

#include "cache/fixtures.hpp"

// A loopback socket on a port of the kernel's choosing.
struct Listener {
  int socket = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  string port;

  explicit Listener(bool listening = true) {
    sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    socklen_t size = sizeof address;
    CHECK(!bind(socket, (sockaddr *)&address, size) && !getsockname(socket, (sockaddr *)&address, &size));
    CHECK(!listening || listen(socket, 16) == 0);
    port = to_string(ntohs(address.sin_port));
  }
  ~Listener() { close(socket); }
};

inline int connect_to(const string &port) {
  const int connection = socket(AF_INET, SOCK_STREAM, 0);
  const sockaddr_in address{AF_INET, htons(std::stoi(port)), {htonl(INADDR_LOOPBACK)}, {}};
  CHECK_EQ(connect(connection, (const sockaddr *)&address, sizeof address), 0);
  return connection;
}

// What one read gives, which is nothing once the connection has ended.
inline string receive(int connection) {
  char bytes[4096];
  return string(bytes, std::max<ssize_t>(read(connection, bytes, sizeof bytes), 0));
}

inline string output_of(const string &command) {
  string output;
  FILE *pipe = popen(command.c_str(), "r");
  for (int byte; (byte = fgetc(pipe)) != EOF;) output += static_cast<char>(byte);
  pclose(pipe);
  return output.substr(0, output.find_last_not_of("\r\n") + 1);
}

// It works in the case's folder. The test reaches it by its Unix socket, as the user `admin`.
class Server {
 public:
  const string port = Listener().port, url = "redis://127.0.0.1:" + port;

  // PORT in the settings stands for the server's own.
  explicit Server(string settings = "") {
    CHECK_EQ(chdir(check_folder()), 0);
    settings = "bind 127.0.0.1\nport PORT\nunixsocket PORT.sock\nlogfile PORT.log\nsave \"\"\n"
               "user admin on >admin ~* &* +@all\n" + settings + "\n";
    for (size_t at; (at = settings.find("PORT")) != string::npos;) settings.replace(at, 4, port);
    write_file(port + ".conf", settings);
    start();
  }
  ~Server() { stop(); }

  void start() {
    process_.emplace([&] {
      execlp("redis-server", "redis-server", ("./" + port + ".conf").c_str(), nullptr);
      FAIL("cannot run redis-server; `make tools` fetches it");
    });
    EVENTUALLY(ask("ping") == "PONG");
  }

  void stop() {
    if (process_) process_->kill();
    process_.reset();
  }

  void signal(int number) { kill(process_->pid(), number); }

  string ask(const string &command) const {
    return output_of("redis-cli --no-auth-warning --user admin --pass admin -s " + port + ".sock 2>&1 " + command);
  }

 private:
  std::optional<Child> process_;
};
