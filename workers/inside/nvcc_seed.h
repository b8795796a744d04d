/* Stands in for --frandom-seed before CUDA 12.9. nvcc names a file's private symbols after the first public one that
   the file defines, and after its own process id if there is none. The pragma hides from nvcc that this one is weak. */
#ifdef __CUDACC__
#define WHEELYARD_PRAGMA(text) _Pragma(#text)
#define WHEELYARD_WEAK(name) WHEELYARD_PRAGMA(weak name)
extern "C" {
__attribute__((visibility("hidden"))) char WHEELYARD_SEED = 1;
}
WHEELYARD_WEAK(WHEELYARD_SEED)
#endif
