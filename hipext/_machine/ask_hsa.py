"""Run in a child process: print the processor and the unique id of each GPU that ROCm's HSA runtime sees.

Argument: the runtime's library. This file imports nothing of hipext.
"""

import sys
from ctypes import CDLL, CFUNCTYPE, byref, c_int, c_uint64, c_void_p, create_string_buffer

# From hsa.h and hsa_ext_amd.h.
_SUCCESS = 0
_AGENT_INFO_NAME, _AGENT_INFO_DEVICE, _AGENT_INFO_UUID = 0, 17, 0xA011
_DEVICE_TYPE_GPU = 1


def main() -> None:
    hsa = CDLL(sys.argv[1])

    def show(handle: int, _: object) -> int:
        agent, kind = c_uint64(handle), c_int()
        hsa.hsa_agent_get_info(agent, _AGENT_INFO_DEVICE, byref(kind))
        if kind.value == _DEVICE_TYPE_GPU:
            name, unique_id = create_string_buffer(64), create_string_buffer(64)
            hsa.hsa_agent_get_info(agent, _AGENT_INFO_NAME, name)
            hsa.hsa_agent_get_info(agent, _AGENT_INFO_UUID, unique_id)
            print(name.value.decode(), unique_id.value.decode(), flush=True)
        return _SUCCESS

    if status := hsa.hsa_init():
        sys.exit(f"hsa_init failed with status {status:#x}")
    hsa.hsa_iterate_agents(CFUNCTYPE(c_int, c_uint64, c_void_p)(show), None)


if __name__ == "__main__":
    main()
