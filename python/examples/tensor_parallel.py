"""Each rank loads only its slice of every matrix in a checkpoint.

    torchrun --nproc-per-node 2 tensor_parallel.py MODEL

MODEL is a safetensors file or a sharded folder that every rank can read. Loading needs no
communication. The ranks then multiply by the largest matrix together, and check the product.
"""

import math
import os
import sys

import gpu_lease
import torch
import torch.distributed as dist


def share(size: int, rank: int, ranks: int) -> slice:
    return slice(size * rank // ranks, size * (rank + 1) // ranks)


def main(path: str) -> None:
    on_gpu = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()

    with gpu_lease.safe_open(path, "pt", device) as file:
        stored = {name: file.get_slice(name) for name in file.offset_keys()}
    shapes = {name: tensor.get_shape() for name, tensor in stored.items()}
    matrices = [name for name, shape in shapes.items() if len(shape) == 2]
    # Matrices are split by columns, and every rank has all of the rest.
    weights = {
        name: tensor[:, share(shapes[name][1], rank, ranks)] if name in matrices else tensor[...]
        for name, tensor in stored.items()
    }
    print(f"rank {rank} holds {sum(it.nbytes for it in weights.values())} bytes on {device}")

    largest = max(matrices, key=lambda name: math.prod(shapes[name]))
    columns = shapes[largest][1]
    vector = torch.linspace(-1, 1, columns, dtype=torch.float64, device=device)
    product = weights[largest].double() @ vector[share(columns, rank, ranks)]
    dist.all_reduce(product)
    if rank == 0:
        torch.testing.assert_close(product, stored[largest][...].double() @ vector)
        print(f"{ranks} ranks agree with one on {largest}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
