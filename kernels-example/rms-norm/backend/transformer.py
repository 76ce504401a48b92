"""A small transformer whose `torch.nn.RMSNorm` is served by this kernel. Build it, and run:

LOCAL_KERNELS=kiln-examples/rms-norm=$PWD/build python backend/transformer.py
"""

from pathlib import Path

import torch
from torch import nn

from kernel_kiln import ops

WORDS, WIDTH, HEADS, LAYERS = 1000, 128, 4, 2


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.RMSNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(
            nn.RMSNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = self.attend(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.merge(mixed.transpose(1, 2).flatten(2))
        return x + self.feed(x)


@torch.no_grad()
def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    blocks = (Block() for _ in range(LAYERS))
    model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *blocks, nn.RMSNorm(WIDTH)).to(device)
    tokens = torch.randint(WORDS, (2, 32), device=device)
    stock, folder = model(tokens), Path(__file__).parent

    with ops.routed(folder, watermark=True) as routing:
        marked = model(tokens)
    watermark = routing.watermarks["rms_norm"]
    torch.testing.assert_close(marked, torch.full_like(marked, watermark), atol=0, rtol=0)
    print(f"with watermarks, the model on {device} gives {watermark}, the value of rms_norm/")

    with ops.routed(folder) as routing:
        served = model(tokens)
    torch.testing.assert_close(served, stock)
    difference = (served - stock).abs().max()
    print(
        f"the kernel served {routing.calls['rms_norm']} calls; outputs differ by {difference:.1e}"
    )


if __name__ == "__main__":
    main()
