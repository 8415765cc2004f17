from tests.rig import UnavailableError, cuda, debian, rocm, rocm_torch, wheels

for part in (cuda.toolkit, rocm.toolkit, rocm_torch.overlay, debian.ccache, wheels.dependencies):
    try:
        print(f"{part.__module__}: {part()}", flush=True)
    except UnavailableError as reason:
        print(f"{part.__module__} is unavailable, and its tests will skip: {reason}", flush=True)
