// The host's side of printf and assert. The structures are those of ockl's hostcall_impl.cl and services.cl.
#include <bit>
#include <cstdio>
#include <map>

#include "simulator.h"

using namespace simulator;

namespace {

constexpr uint64_t kPackets = 256;
constexpr uint32_t kPrintf = 2;

struct Header {
  uint64_t next, lanes;
  uint32_t service, is_waiting;
};

struct Hostcalls {
  Header* headers;
  void *payloads, *doorbell;
  uint64_t free_stack, ready_stack, index_mask;
  // amd_signal_t. The device interrupts the host only if it has a mailbox.
  struct {
    int64_t kind, value;
    uint64_t* mailbox;
    uint64_t rest[5];
  } signal;
  uint64_t mailbox;
  Header header_array[kPackets];
  uint64_t payload_array[kPackets][64][8];
} calls;

std::map<uint64_t, std::vector<uint64_t>> messages;
uint64_t last_id;

// A word that names the stream, and then the format and the arguments, with each string in place.
std::string formatted(const std::vector<uint64_t>& words) {
  size_t at = 1;
  const auto next_word = [&] { return at < words.size() ? words[at++] : 0; };
  const auto next_string = [&] {
    std::string text;
    for (;;) {
      const uint64_t word = next_word();
      text.append(reinterpret_cast<const char*>(&word), strnlen(reinterpret_cast<const char*>(&word), 8));
      if (text.size() % 8 || !word) return text;
    }
  };
  const std::string format = next_string();
  std::string text;
  for (size_t start = 0, end; start < format.size(); start = end + 1) {
    end = format[start] == '%' ? std::min(format.find_first_of("%diouxXeEfFgGaAcsp", start + 1), format.size()) : start;
    const std::string part = format.substr(start, end + 1 - start);
    char piece[4096];
    if (end == start || end == format.size() || format[end] == '%') {
      snprintf(piece, sizeof piece, "%c", format[start]);
    } else if (part.find_first_of("*n$") != part.npos) {
      give_up("the simulator lacks printf's " + part);
    } else if (format[end] == 's') {
      snprintf(piece, sizeof piece, part.c_str(), next_string().c_str());
    } else if (strchr("eEfFgGaA", format[end])) {
      snprintf(piece, sizeof piece, part.c_str(), std::bit_cast<double>(next_word()));
    } else {
      snprintf(piece, sizeof piece, part.c_str(), next_word());
    }
    text += piece;
  }
  return text;
}

// The first slot says whether a message begins or ends, how many slots follow, and which message they belong to.
void receive(uint64_t (&slots)[8]) {
  const bool begins = slots[0] & 1, ends = slots[0] & 2;
  const uint64_t id = begins ? ++last_id : slots[0] >> 8;
  messages[id].insert(messages[id].end(), slots + 1, slots + 1 + (slots[0] >> 5 & 7));
  if (ends) print(formatted(messages.extract(id).mapped()));
  slots[0] = ends ? 0 : id << 8;
}

}  // namespace

uint64_t simulator::hostcall_buffer() {
  calls.headers = calls.header_array, calls.payloads = calls.payload_array, calls.doorbell = &calls.signal;
  calls.free_stack = 1, calls.ready_stack = 0, calls.index_mask = kPackets - 1;
  calls.signal = {1, 0, &calls.mailbox};
  for (uint64_t index = 1; index < kPackets; ++index) calls.headers[index] = {(index + 1) % kPackets};
  return lend(&calls, sizeof calls);
}

INTRINSIC("amdgcn.s.sendmsg", [](int, int) {
  for (uint64_t next = std::exchange(calls.ready_stack, 0); next;) {
    const uint64_t index = next % kPackets;
    Header& header = calls.headers[index];
    if (header.service != kPrintf) give_up("the simulator lacks host service " + std::to_string(header.service));
    for (uint64_t lanes = header.lanes; lanes; lanes &= lanes - 1) {
      receive(calls.payload_array[index][std::countr_zero(lanes)]);
    }
    header.is_waiting = 0;
    next = header.next;
  }
});
