from tests.rig import (
    MovedOnError,
    UnavailableError,
    conda_torch,
    cuda,
    debian,
    old_cuda,
    old_dependencies,
    old_rocm,
    release_tools,
    rocm,
    rocm_torch,
    wheels,
)

for part in [
    *(cuda.toolkit, old_cuda.toolkit),
    *(old_rocm.toolkit, rocm_torch.old_overlay, rocm.toolkit, rocm_torch.overlay),
    conda_torch.rocm_overlay,
    *(debian.ccache, wheels.dependencies, old_dependencies.site),
    *(release_tools.programs, release_tools.wheels),
]:
    name = f"{part.__module__}.{part.__name__}"
    try:
        print(f"{name}: {part()}", flush=True)
    except MovedOnError as reason:
        print(f"{name} {reason}\n  Tests marked any_rocm run on the older ROCm instead, and the rest skip.", flush=True)
    except UnavailableError as reason:
        print(f"{name} is unavailable, and its tests will skip: {reason}", flush=True)
