"""`python kernels/benchmarks [SUBJECT…]`: the installed kernels beside torch's, on NVIDIA's or AMD's GPU.

It prints a report in Markdown. Peers that this torch lacks are left out.
"""

import sys

import torch
from eager import calls, llama, steps
from hipext_kernels import _gpu
from replayed import attention, decode, gptq, gptq_prefill, linear, rowwise, rwkv7
from table import print_table

SUBJECTS = {
    subject.__name__: subject
    for subject in (attention, decode, rwkv7, gptq, gptq_prefill, linear, rowwise, steps, calls, llama)
}


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(SUBJECTS):
        sys.exit(f"{', '.join(unknown)}: the subjects are {', '.join(SUBJECTS)}.")
    if not torch.cuda.is_available():
        sys.exit("torch sees no GPU.")
    print(_gpu.describe(torch.device("cuda", torch.cuda.current_device())))
    # A backward pass runs on its forward pass's stream, and the default one cannot be captured.
    with torch.cuda.stream(torch.cuda.Stream()):
        for name in sys.argv[1:] or SUBJECTS:
            print()
            try:
                print_table(SUBJECTS[name]())
            except torch.OutOfMemoryError:
                print(f"The rest of {name} is left out: the GPU has too little memory.")
            torch.cuda.empty_cache()


main()
