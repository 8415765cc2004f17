"""Names that the hipify of a newer torch translates, and that of torch 2.10 or earlier leaves as they are."""

import re
from functools import cache

_SPARSE_ROUTINES = r"csr|csc|bsr|coo|gthr|gtsv|gpsv|nnz|dense2"
_SPARSE_OBJECTS = r"Sp(?:Vec|Mat|VV|SM|SV|GEMM)|Dn(?:Vec|Mat)|Coo|Cs[rc]|Bsr|SparseToDense|DenseToSparse"
# The first that matches holds.
_SPELLINGS = {
    # The runtime
    r"cuda(Graph(?:DependencyType|EdgeData|InstantiateParams))_(?:enum|st)": r"hip\1",
    r"cuda(Graph(?:Add|Child|Clone|Create|Debug|Depend|Destroy|Edge|Event|Exec|External|Get|Host|Instantiate|Kernel"
    r"|Mem|Node|Release|Remove|Upload)\w*|UserObjectRe\w+|Device(?:[GS]etGraphMemAttribute|GraphMemTrim))": r"hip\1",
    r"cuda(MemPool(?:_t|Attr\w*|Props|Create|Destroy|Reuse\w+|[GS]etA\w+|TrimTo)|Mem(?:Access|HandleType)[A-Z]\w*"
    r"|MemAllocation(?:Handle)?Type\w*|MemLocation(?:Type\w*)?|MemoryType\w+|Device[GS]et(?:Default)?MemPool"
    r"|(?:Malloc|MallocFromPool|Free)Async)": r"hip\1",
    r"cuda(LaunchKernel|HostNodeParams|HostFn_t|Event(?:Record|Wait)(?:WithFlags|Default|External)|DeviceSetLimit"
    r"|StreamCaptureStatus\w+|Stream\w+CaptureDependencies|ErrorContextIsDestroyed|SurfaceObject_t)": r"hip\1",
    r"cudaDevAttrReserved94": "hipDeviceAttributeCanUseStreamWaitValue",
    r"cudaDevAttr(Cooperative\w+|(?:MemoryPools|HostRegister)Supported"
    r"|DirectManagedMemAccessFromHost|PageableMemoryAccessUsesHostPageTables)": r"hipDeviceAttribute\1",
    r"cudaUUID_t": "hipUUID",
    r"CUDA_(R_[48]F_E\dM\d)": r"HIP_\1",
    # The driver
    r"cuMemAlloc((?:FromPool)?Async)?": r"hipMalloc\1",
    r"cuMemFreeAsync": "hipFreeAsync",
    r"cuMem(HostGetDevicePointer|HostRegister)(?:_v2)?": r"hip\1",
    r"cuMemcpy(2D(?:Async)?)_v2": r"hipMemcpyParam\1",
    r"cuMemcpy(2DUnaligned|3D(?:Async)?)_v2": r"hipDrvMemcpy\1",
    r"cu(ModuleGetGlobal|Array(?:3D)?(?:Create|GetDescriptor)|Memcpy[ADH]to[ADH](?:Async)?|MemsetD\d+|MemPool[A-Za-z]+"
    r"|Mem(?:Alloc(?:Host|Pitch)|GetInfo|Address(?:Free|Reserve)|Create|Release|Map|MapArrayAsync|Unmap|[GS]etAccess"
    r"|GetAllocation[A-Za-z]+|RetainAllocationHandle|(?:ExportTo|ImportFrom)ShareableHandle))(?:_v2)?": r"hip\1",
    r"cuLaunchCooperativeKernel": "hipModuleLaunchCooperativeKernel",
    r"CUmem(AccessDesc|Allocation(?:Granularity_flags|HandleType|Prop|Type)|HandleType|Location(?:Type)?"
    r"|OperationType|PoolProps|PoolPtrExportData)(?:_st|_v1|_enum)?": r"hipMem\1",
    r"CUmemGenericAllocationHandle(?:_v1)?": "hipMemGenericAllocationHandle_t",
    r"CUmemPool_attribute(?:_enum)?": "hipMemPoolAttr",
    r"CUmemoryPool": "hipMemPool_t",
    r"CU_MEM_ACCESS_FLAGS_PROT_READWRITE": "hipMemAccessFlagsProtReadWrite",
    r"CU_MEM_ALLOC_GRANULARITY_MINIMUM": "hipMemAllocationGranularityMinimum",
    r"CU_MEM_ALLOC_GRANULARITY_RECOMMENDED": "hipMemAllocationGranularityRecommended",
    # The libraries
    r"cublasMath_t": "hipblasMath_t",
    r"CUBLAS_(\w+_MATH|MATH_DISALLOW\w+)": r"HIPBLAS_\1",
    r"CUBLASLT_(MATMUL_(?:DESC_\w+_MODE|MATRIX_SCALE_\w+)|POINTER_MODE_\w+)": r"HIPBLASLT_\1",
    rf"cusparse([SDCZX](?:{_SPARSE_ROUTINES})\w*|(?:Create|Destroy)?(?:{_SPARSE_OBJECTS})\w*|[A-KM-Z]\w+_t|MatrixType_t"
    r"|Get(?:Version|Stream|ErrorName|ErrorString)|Gather)": r"hipsparse\1",
    r"CUSPARSE_(\w+_ALG(?:\d|_DEFAULT)|(?:POINTER_MODE|ACTION|MATRIX_TYPE|FORMAT|ORDER|INDEX|SPMAT)_\w+)": (
        r"HIPSPARSE_\1"
    ),
    r"cusolver(Dn(?:[SDCZX][a-z]\w+|GetStream|\w+Params)|EigType_t)": r"hipsolver\1",
    r"CUSOLVER_(EIG_TYPE_\d)": r"HIPSOLVER_\1",
    r"nvtx(RangePush|RangeStart)": r"roctx\1",
}
# HIP writes these constants in camel case.
_CAMEL_CASE = re.compile(
    r"CU_MEM_((?:ACCESS_FLAGS|ALLOCATION_TYPE|HANDLE_TYPE|LOCATION_TYPE|OPERATION_TYPE)_\w+)"
    r"|CU_MEM(POOL)_(?:ATTR_(?=REUSE))?(\w+)"
)
_CANDIDATE = re.compile(r"\b(?:cu|CU|nvtx)\w+")


@cache
def _spelling(name: str) -> str:
    for pattern, spelling in _SPELLINGS.items():
        if found := re.fullmatch(pattern, name):
            return found.expand(spelling)
    if found := _CAMEL_CASE.fullmatch(name):
        return "hipMem" + "".join(word.capitalize() for part in found.groups("") for word in part.split("_"))
    return name


def with_newer_names(hipified: str) -> str:
    """hipify goes first, so this never disagrees with it."""
    return _CANDIDATE.sub(lambda found: _spelling(found[0]), hipified)
