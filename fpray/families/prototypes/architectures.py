"""The paper's two prototype networks, each with the loss that its authors train it on."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss, one_hot, pad

from fpray.inputs.image.decoding import Shape
from fpray.inputs.image.settings import Normalize


def distances(z: Tensor, prototypes: Tensor) -> Tensor:
    """(batch, prototypes), Euclidean. By subtraction: the faster matrix product loses close decisions."""
    return torch.cdist(z.flatten(1), prototypes.flatten(1), compute_mode="donot_use_mm_for_euclid_dist")


class ProtoDNN(nn.Module):
    """Li et al., 2018. The padding and cropping are those of the original's TensorFlow."""

    normalize: Normalize | None = None
    rate = 5e-3

    def __init__(self, shape: Shape, n_classes: int, n_prototypes: int) -> None:
        super().__init__()
        channels = (shape[0], 32, 32, 32, 10)
        self.sizes = [(-(-shape[1] // 2**depth), -(-shape[2] // 2**depth)) for depth in range(5)]
        self.encoder = nn.ModuleList(nn.Conv2d(a, b, 3, stride=2) for a, b in pairwise(channels))
        self.decoder = nn.ModuleList(nn.ConvTranspose2d(a, b, 3, stride=2) for a, b in pairwise(channels[::-1]))
        self.prototypes = nn.Parameter(torch.rand(n_prototypes, 10 * self.sizes[-1][0] * self.sizes[-1][1]))
        self.classifier = nn.Linear(n_prototypes, n_classes, bias=False)

    def encode(self, x: Tensor) -> Tensor:
        for layer in self.encoder:
            x = layer(pad(x, (x.shape[3] % 2, 1, x.shape[2] % 2, 1))).relu()
        return x.flatten(1)

    def decode(self, z: Tensor) -> Tensor:
        x = z.view(len(z), 10, *self.sizes[-1])
        for layer, (height, width) in zip(self.decoder, self.sizes[-2::-1], strict=True):
            x = layer(x)[:, :, height % 2 : height % 2 + height, width % 2 : width % 2 + width]
            x = x.sigmoid() if layer is self.decoder[-1] else x.relu()
        return x

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(distances(self.encode(x), self.prototypes) ** 2)

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        z = self.encode(x)
        squared = distances(z, self.prototypes) ** 2
        reconstruction = (self.decode(z) - x).square().sum() / len(x)
        closeness = squared.amin(0).mean() + squared.amin(1).mean()
        return 20 * cross_entropy(self.classifier(squared), y) + reconstruction + closeness


class ProtoVAE(nn.Module):
    """Gautam et al., 2022. Prototype j belongs to class j mod the number of classes."""

    normalize: Normalize | None = Normalize(mean=0.5, std=0.5)
    rate = 3e-3
    LATENTS = 256

    def __init__(self, shape: Shape, n_classes: int, n_prototypes: int) -> None:
        super().__init__()
        channels, self.height, self.width = shape
        grid = (64, -(-self.height // 4), -(-self.width // 4))
        flat = grid[0] * grid[1] * grid[2]

        def block(layer: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
            return [layer, nn.ReLU(), nn.BatchNorm2d(layer.out_channels)]

        self.encoder = nn.Sequential(
            *(*block(nn.Conv2d(channels, 32, 3, padding=1)), nn.AvgPool2d(2, ceil_mode=True)),
            *(*block(nn.Conv2d(32, 64, 3, padding=1)), nn.AvgPool2d(2, ceil_mode=True)),
            *(nn.Flatten(), nn.Linear(flat, 512), nn.ReLU(), nn.Linear(512, 2 * self.LATENTS)),
        )
        self.decoder = nn.Sequential(
            *(nn.Linear(self.LATENTS, flat), nn.Unflatten(1, grid)),
            *(*block(nn.Conv2d(64, 32, 3, padding=1)), *block(nn.ConvTranspose2d(32, 32, 4, 2, 1))),
            *(*block(nn.Conv2d(32, 32, 3, padding=1)), *block(nn.ConvTranspose2d(32, 32, 4, 2, 1))),
            *(nn.Conv2d(32, channels, 3, padding=1), nn.Tanh()),
        )
        self.prototypes = nn.Parameter(torch.randn(n_prototypes, self.LATENTS))
        self.classifier = nn.Linear(n_prototypes, n_classes, bias=False)
        self.classifier.weight.data = 1.5 * self.membership() - 0.5

    def membership(self) -> Tensor:
        """(classes, prototypes)"""
        n_classes, n_prototypes = self.classifier.weight.shape
        owners = torch.arange(n_prototypes, device=self.prototypes.device) % n_classes
        return one_hot(owners, n_classes).T.contiguous().float()

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder(x)[:, : self.LATENTS]

    def decode(self, z: Tensor) -> Tensor:
        return self.decoder(z)[:, :, : self.height, : self.width]

    def similarity(self, z: Tensor) -> Tensor:
        d = distances(z, self.prototypes)
        return ((d + 1) / (d + 1e-4)).log()

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.similarity(self.encode(x)))

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        mean, log_variance = self.encoder(x).chunk(2, dim=1)
        z = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        similarity, membership = self.similarity(z), self.membership()
        spread = (log_variance.exp() - 1 - log_variance).mean(1, keepdim=True)
        kl = (spread + distances(mean, self.prototypes) ** 2 / self.LATENTS) / 2
        weights = similarity * membership[y]
        kl = ((kl * weights).sum(1) / weights.sum(1)).mean()
        orthogonality = torch.stack([_off_orthonormal(self.prototypes[own.bool()]) for own in membership]).mean()
        return cross_entropy(self.classifier(similarity), y) + mse_loss(self.decode(z), x) + kl + orthogonality


def _off_orthonormal(prototypes: Tensor) -> Tensor:
    centred = prototypes - prototypes.mean(0)
    return torch.linalg.matrix_norm(centred @ centred.T - torch.eye(len(centred), device=centred.device))


ARCHITECTURES: dict[str, type[ProtoDNN] | type[ProtoVAE]] = {"protodnn": ProtoDNN, "protovae": ProtoVAE}
