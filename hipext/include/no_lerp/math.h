// From C++20, libstdc++'s <math.h> puts `std::lerp` into the global namespace, where much CUDA code has its own.
#ifdef __cplusplus
#include <cmath>

#pragma push_macro("lerp")
#undef lerp
#define lerp fabs  // Turns `using std::lerp` into a line that the header has anyway.
#include_next <math.h>
#pragma pop_macro("lerp")
#else
#include_next <math.h>
#endif
