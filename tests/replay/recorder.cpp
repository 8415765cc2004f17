// Preloaded in front of the CUDA runtime, it writes small launches, with the memory that they can reach, to files in
// $RECORDER_FOLDER. record.py builds it and reads those files.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <mutex>
#include <optional>
#include <regex>
#include <set>
#include <string>
#include <vector>

#define NEXT(function) reinterpret_cast<decltype(&function)>(dlsym(RTLD_NEXT, #function))

namespace {

// For each kernel and order of magnitude of its memory. A launch that changes nothing is tried again, but not for ever.
constexpr size_t kMostKept = 3, kMostTries = 12;

struct Shape {
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
};

struct Variable {
  const void* symbol;
  std::string name;
  size_t size;
};

struct Buffer {
  uint64_t address;
  size_t size;
  std::string variable, before, after;
};

struct Sample {
  std::set<std::string> kept;
  size_t tries = 0;
};

struct Kernel {
  const void* function;
  std::string name;
  void** module;
  std::map<int, Sample> samples;
  std::set<std::string> notes;
};

struct Registry {
  std::recursive_mutex mutex;
  std::map<void**, bool> is_wanted;
  std::map<void**, std::vector<Variable>> variables;
  std::map<const void*, Kernel> kernels;
  std::map<const void*, const void*> function_of_handle;
  int written = 0;
};

// Libraries register before this one's globals are made, and launch after they are gone.
Registry& registry() {
  static Registry& one = *new Registry;
  return one;
}

uint64_t setting(const char* name) { return std::stoull(getenv(name)); }
std::string own_file(const std::string& suffix) {
  return std::string(getenv("RECORDER_FOLDER")) + "/" + std::to_string(getpid()) + suffix;
}

void note(Kernel& kernel, const std::string& text) {
  if (!kernel.notes.insert(text).second) return;
  std::ofstream(own_file(".notes"), std::ios::app) << kernel.name << ' ' << text << '\n';
}

// hipext does not build torch's kernels, nor CUB's and Thrust's, which ROCm replaces.
bool is_wanted(void** module, const void* symbol) {
  const auto [entry, is_new] = registry().is_wanted.try_emplace(module);
  if (Dl_info library; is_new && dladdr(symbol, &library)) {
    entry->second = true;
    for (const char* folder : {"/torch/lib/", "/torchvision/", "/torchaudio/"}) {
      entry->second &= !strstr(library.dli_fname, folder);
    }
  }
  return entry->second;
}

// A package may put them in a namespace of its own.
bool is_cubs(const char* name) {
  static const auto& pattern = *new std::regex("^_ZN([0-9]+[a-z_]+)?(3cub|6thrust)[0-9]");
  return std::regex_search(name, pattern);
}

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::string("CUDA reported ") + cudaGetErrorName(error);
}

std::vector<std::string> read_arguments(const void* function, void** arguments) {
  std::vector<std::string> values;
  for (size_t offset, size; cudaFuncGetParamInfo(function, values.size(), &offset, &size) == cudaSuccess;) {
    values.emplace_back(static_cast<const char*>(arguments[values.size()]), size);
  }
  cudaGetLastError();  // Asking past the last one is an error, which the program must not see.
  return values;
}

std::optional<Buffer> allocation_at(uint64_t address) {
  static const auto address_range = [] {
    void* function;
    check(cudaGetDriverEntryPointByVersion("cuMemGetAddressRange", &function, 12000, cudaEnableDefault, nullptr));
    return reinterpret_cast<decltype(&cuMemGetAddressRange)>(function);
  }();
  CUdeviceptr start;
  size_t size;
  if (address >> 32 == 0 || address >> 47 != 0 || address_range(&start, &size, address) != CUDA_SUCCESS) return {};
  return Buffer{start, size};
}

// Any aligned word that the driver knows as an address counts as a pointer. Gives the bytes without those words.
std::string follow_pointers(std::string bytes, std::vector<Buffer>& buffers) {
  for (size_t at = 0; at + 8 <= bytes.size(); at += 8) {
    uint64_t word;
    memcpy(&word, &bytes[at], 8);
    const auto found = allocation_at(word);
    if (!found) continue;
    memset(&bytes[at], 1, 8);
    bool is_new = true;
    for (const Buffer& known : buffers) is_new &= word - known.address >= known.size;
    if (is_new) buffers.push_back(*found);
  }
  return bytes;
}

size_t checked_size(const std::vector<Buffer>& buffers) {
  size_t total = 0;
  for (const Buffer& buffer : buffers) total += buffer.size;
  if (total > setting("RECORDER_MOST_BYTES")) throw std::string("it reaches too much memory");
  return total;
}

std::string download(const Buffer& buffer) {
  std::string bytes(buffer.size, 0);
  check(cudaMemcpy(bytes.data(), reinterpret_cast<void*>(buffer.address), buffer.size, cudaMemcpyDefault));
  return bytes;
}

std::string as_json(dim3 size) {
  return "[" + std::to_string(size.x) + "," + std::to_string(size.y) + "," + std::to_string(size.z) + "]";
}

// One line of JSON, and then the arguments and each buffer before and after.
void write(const Kernel& kernel, const Shape& shape, const std::vector<std::string>& arguments,
           const std::vector<Buffer>& buffers) {
  const std::string path = own_file("-" + std::to_string(registry().written++));
  std::ofstream file(path, std::ios::binary);
  file << R"({"kernel":")" << kernel.name << R"(","grid":)" << as_json(shape.grid) << R"(,"block":)"
       << as_json(shape.block) << R"(,"shared_bytes":)" << shape.shared_bytes << R"(,"arguments":[)";
  for (const std::string& argument : arguments) file << (&argument == &arguments[0] ? "" : ",") << argument.size();
  file << R"(],"buffers":[)";
  for (const Buffer& buffer : buffers) {
    file << (&buffer == &buffers[0] ? "[" : ",[") << buffer.address << ',' << buffer.size << ",\"" << buffer.variable
         << "\"]";
  }
  file << "]}\n";
  for (const std::string& argument : arguments) file << argument;
  for (const Buffer& buffer : buffers) file << buffer.before << buffer.after;
  file.close();
  if (!file || rename(path.c_str(), (path + ".launch").c_str())) throw std::string("its file could not be written");
}

void check_launch(const Kernel& kernel, const Shape& shape) {
  const auto count = [](dim3 size) { return double(size.x) * size.y * size.z; };
  if (count(shape.grid) * count(shape.block) > setting("RECORDER_MOST_THREADS")) {
    throw std::string("it has too many threads");
  }
  check(cudaPeekAtLastError());
  cudaStreamCaptureStatus capture;
  check(cudaStreamIsCapturing(shape.stream, &capture));
  if (capture != cudaStreamCaptureStatusNone) throw std::string("it went into a graph");
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, kernel.function));
  if (attributes.ptxVersion != 80) throw std::string("it is not 8.0's code");
}

template <class Launch>
void record(Kernel& kernel, const Shape& shape, void** pointers, Launch launch) {
  check_launch(kernel, shape);
  const std::vector<std::string> arguments = read_arguments(kernel.function, pointers);
  std::vector<Buffer> buffers;
  for (const Variable& variable : registry().variables[kernel.module]) {
    void* address;
    check(cudaGetSymbolAddress(&address, variable.symbol));
    buffers.push_back({reinterpret_cast<uint64_t>(address), variable.size, variable.name});
  }
  std::string settings = as_json(shape.grid) + as_json(shape.block);
  for (const std::string& argument : arguments) settings += follow_pointers(argument, buffers);
  Sample& sample = kernel.samples[__builtin_clzll(checked_size(buffers) | 1) / 2];
  if (sample.kept.size() == kMostKept || sample.kept.count(settings) || sample.tries++ >= kMostTries) return;

  check(cudaDeviceSynchronize());
  for (size_t index = 0; index < buffers.size(); ++index) {
    checked_size(buffers);
    buffers[index].before = download(buffers[index]);
    follow_pointers(buffers[index].before, buffers);
  }
  check(launch());
  check(cudaDeviceSynchronize());
  bool has_changed = false;
  for (Buffer& buffer : buffers) has_changed |= (buffer.after = download(buffer)) != buffer.before;
  if (!has_changed) throw std::string("it changed no memory");
  write(kernel, shape, arguments, buffers);
  sample.kept.insert(settings);
}

// Whatever becomes of the recording, the program gets its launch, once.
template <class Launch>
cudaError_t intercept(const void* function, const Shape& shape, void** arguments, Launch launch) {
  const std::lock_guard lock(registry().mutex);
  const auto handle = registry().function_of_handle.find(function);
  const auto found = registry().kernels.find(handle == registry().function_of_handle.end() ? function : handle->second);
  if (found == registry().kernels.end()) return launch();
  std::optional<cudaError_t> result;
  try {
    record(found->second, shape, arguments, [&] { return *(result = launch()); });
  } catch (const std::string& reason) {
    note(found->second, reason);
  }
  return result ? *result : launch();
}

}  // namespace

extern "C" {

// These four are what nvcc's generated code calls, as its crt/host_runtime.h declares them.
void __cudaRegisterFunction(void** module, const char* function, char* device_function, const char* name, int limit,
                            uint3* thread, uint3* block, dim3* block_size, dim3* grid_size, int* warp_size) {
  static const auto next = NEXT(__cudaRegisterFunction);
  next(module, function, device_function, name, limit, thread, block, block_size, grid_size, warp_size);
  const std::lock_guard lock(registry().mutex);
  if (!is_wanted(module, function) || is_cubs(name)) return;
  note(registry().kernels[function] = {function, name, module}, "it was never launched");
}

void __cudaRegisterVar(void** module, char* symbol, char* address, const char* name, int is_extern, size_t size,
                       int is_constant, int is_global) {
  static const auto next = NEXT(__cudaRegisterVar);
  next(module, symbol, address, name, is_extern, size, is_constant, is_global);
  const std::lock_guard lock(registry().mutex);
  // libcu++ has dozens of empty objects in every file.
  const bool is_libcudacxxs = size == 1 && (strstr(name, "4cuda3std") || strstr(name, "6thrust"));
  if (is_wanted(module, symbol) && !is_libcudacxxs) registry().variables[module].push_back({symbol, name, size});
}

cudaError_t __cudaGetKernel(cudaKernel_t* handle, const void* function) {
  static const auto next = NEXT(__cudaGetKernel);
  const cudaError_t result = next(handle, function);
  const std::lock_guard lock(registry().mutex);
  if (result == cudaSuccess) registry().function_of_handle[*handle] = function;
  return result;
}

#define LAUNCHER(name, Function)                                                                                     \
  cudaError_t name(Function function, dim3 grid, dim3 block, void** arguments, size_t shared, cudaStream_t stream) { \
    static const auto next = NEXT(name);                                                                             \
    return intercept(function, {grid, block, shared, stream}, arguments,                                             \
                     [&] { return next(function, grid, block, arguments, shared, stream); });                        \
  }
LAUNCHER(__cudaLaunchKernel, cudaKernel_t)
LAUNCHER(__cudaLaunchKernel_ptsz, cudaKernel_t)
LAUNCHER(cudaLaunchKernel, const void*)
LAUNCHER(cudaLaunchKernel_ptsz, const void*)
LAUNCHER(cudaLaunchCooperativeKernel, const void*)

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function, void** arguments) {
  static const auto next = NEXT(cudaLaunchKernelExC);
  const Shape shape{config->gridDim, config->blockDim, config->dynamicSmemBytes, config->stream};
  return intercept(function, shape, arguments, [&] { return next(config, function, arguments); });
}

// New memory could hold the result of an earlier launch, and a kernel that stores nothing would then seem right.
cudaError_t cudaMalloc(void** address, size_t size) {
  static const auto next = NEXT(cudaMalloc);
  const cudaError_t result = next(address, size);
  if (result == cudaSuccess && size && cudaMemset(*address, 0xa5, size) == cudaSuccess) cudaStreamSynchronize(nullptr);
  return result;
}

}  // extern "C"
