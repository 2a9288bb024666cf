"""The paper's two prototype networks, each with the loss that its authors train it on.

Experiments' ids hash the classes' names and their instances' attributes, so those must stay. They also hash any
number that a user's `import *` brings in, so the numbers here are attributes of the classes, and none of the module.
The order in which layers are built decides their first weights.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss, one_hot, pad

from fpray.inputs.image.decoding import Shape
from fpray.inputs.image.settings import Normalize


def distances(z: Tensor, prototypes: Tensor) -> Tensor:
    """The Euclidean distances from encodings to prototypes, as (batch, prototypes)."""
    # By subtraction: the faster matrix product loses close decisions.
    return torch.cdist(z.flatten(1), prototypes.flatten(1), compute_mode="donot_use_mm_for_euclid_dist")


def _halved(length: int, times: int) -> int:
    """What is left of a side after so many layers of stride 2, which round up."""
    for _ in range(times):
        length = (length + 1) // 2
    return length


class ProtoDNN(nn.Module):
    """The network of Li et al., 2018. The padding and cropping are those of the original's TensorFlow."""

    normalize: Normalize | None = None
    """What its images need."""
    learning_rate = 5e-3
    """The default learning rate."""

    HIDDEN_CHANNELS = (32, 32, 32)
    LATENT_CHANNELS = 10
    CLASSIFICATION_WEIGHT = 20
    """In the loss, where the other terms have 1."""

    def __init__(self, shape: Shape, n_classes: int, n_prototypes: int) -> None:
        super().__init__()
        channels = (shape[0], *self.HIDDEN_CHANNELS, self.LATENT_CHANNELS)
        # The height and width of the image, and then of each encoding layer's output.
        self.sizes = [(_halved(shape[1], depth), _halved(shape[2], depth)) for depth in range(len(channels))]

        self.encoder = nn.ModuleList()
        for inputs, outputs in pairwise(channels):
            self.encoder.append(nn.Conv2d(inputs, outputs, kernel_size=3, stride=2))
        self.decoder = nn.ModuleList()
        for inputs, outputs in pairwise(reversed(channels)):
            self.decoder.append(nn.ConvTranspose2d(inputs, outputs, kernel_size=3, stride=2))

        latent_height, latent_width = self.sizes[-1]
        n_latents = self.LATENT_CHANNELS * latent_height * latent_width
        self.prototypes = nn.Parameter(torch.rand(n_prototypes, n_latents))
        self.classifier = nn.Linear(n_prototypes, n_classes, bias=False)

    def encode(self, x: Tensor) -> Tensor:
        """From images to points in the prototypes' space."""
        for layer in self.encoder:
            # TensorFlow pads the end of each side, and the start only of an odd one.
            top = x.shape[2] % 2
            left = x.shape[3] % 2
            padded = pad(x, (left, 1, top, 1))
            x = layer(padded).relu()
        return x.flatten(1)

    def decode(self, z: Tensor) -> Tensor:
        """From points in the prototypes' space to images."""
        x = z.view(len(z), self.LATENT_CHANNELS, *self.sizes[-1])
        for layer, (height, width) in zip(self.decoder, reversed(self.sizes[:-1]), strict=True):
            # What the encoder padded is cropped.
            top = height % 2
            left = width % 2
            x = layer(x)[:, :, top : top + height, left : left + width]
            x = x.sigmoid() if layer is self.decoder[-1] else x.relu()
        return x

    def forward(self, x: Tensor) -> Tensor:
        """From images to logits."""
        squared_distances = distances(self.encode(x), self.prototypes) ** 2
        return self.classifier(squared_distances)

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """The authors' loss on images and their labels."""
        z = self.encode(x)
        squared_distances = distances(z, self.prototypes) ** 2
        reconstruction = (self.decode(z) - x).square().sum() / len(x)
        to_nearest_image = squared_distances.amin(0).mean()
        to_nearest_prototype = squared_distances.amin(1).mean()
        closeness = to_nearest_image + to_nearest_prototype
        classification = cross_entropy(self.classifier(squared_distances), y)
        return self.CLASSIFICATION_WEIGHT * classification + reconstruction + closeness


class ProtoVAE(nn.Module):
    """The network of Gautam et al., 2022. Prototype j belongs to class j mod the number of classes."""

    normalize: Normalize | None = Normalize(mean=0.5, std=0.5)
    """What its images need."""
    learning_rate = 3e-3
    """The default learning rate."""

    OUTER_CHANNELS = 32
    INNER_CHANNELS = 64
    POOLINGS = 2
    HIDDEN_UNITS = 512
    LATENTS = 256
    OWN_CLASS_WEIGHT = 1.0
    """What the classifier starts with, between a prototype and its class."""
    OTHER_CLASS_WEIGHT = -0.5
    SIMILARITY_EPSILON = 1e-4
    """It keeps the similarity finite at a distance of zero."""

    def __init__(self, shape: Shape, n_classes: int, n_prototypes: int) -> None:
        super().__init__()
        channels, self.height, self.width = shape
        outer, inner = self.OUTER_CHANNELS, self.INNER_CHANNELS
        pooled_height = _halved(self.height, self.POOLINGS)
        pooled_width = _halved(self.width, self.POOLINGS)
        n_pooled = inner * pooled_height * pooled_width

        self.encoder = nn.Sequential(
            *_convolution_block(channels, outer),
            nn.AvgPool2d(2, ceil_mode=True),
            *_convolution_block(outer, inner),
            nn.AvgPool2d(2, ceil_mode=True),
            nn.Flatten(),
            nn.Linear(n_pooled, self.HIDDEN_UNITS),
            nn.ReLU(),
            nn.Linear(self.HIDDEN_UNITS, 2 * self.LATENTS),  # Each latent's mean, and then its log variance.
        )
        self.decoder = nn.Sequential(
            nn.Linear(self.LATENTS, n_pooled),
            nn.Unflatten(1, (inner, pooled_height, pooled_width)),
            *_convolution_block(inner, outer),
            *_doubling_block(outer),
            *_convolution_block(outer, outer),
            *_doubling_block(outer),
            nn.Conv2d(outer, channels, kernel_size=3, padding=1),
            nn.Tanh(),
        )
        self.prototypes = nn.Parameter(torch.randn(n_prototypes, self.LATENTS))
        self.classifier = nn.Linear(n_prototypes, n_classes, bias=False)
        advantage = self.OWN_CLASS_WEIGHT - self.OTHER_CLASS_WEIGHT
        self.classifier.weight.data = advantage * self.membership() + self.OTHER_CLASS_WEIGHT

    def membership(self) -> Tensor:
        """(classes, prototypes): 1 where the prototype belongs to the class, and 0 elsewhere."""
        n_classes, n_prototypes = self.classifier.weight.shape
        owners = torch.arange(n_prototypes, device=self.prototypes.device) % n_classes
        return one_hot(owners, n_classes).T.contiguous().float()

    def encode(self, x: Tensor) -> Tensor:
        """From images to the means of their distributions in the prototypes' space."""
        return self.encoder(x)[:, : self.LATENTS]

    def decode(self, z: Tensor) -> Tensor:
        """From points in the prototypes' space to images."""
        return self.decoder(z)[:, :, : self.height, : self.width]

    def similarity(self, z: Tensor) -> Tensor:
        """(batch, prototypes): it is largest at a prototype, and falls towards zero with the distance."""
        distance = distances(z, self.prototypes)
        return ((distance + 1) / (distance + self.SIMILARITY_EPSILON)).log()

    def forward(self, x: Tensor) -> Tensor:
        """From images to logits."""
        return self.classifier(self.similarity(self.encode(x)))

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        """The authors' loss on images and their labels."""
        mean, log_variance = self.encoder(x).chunk(2, dim=1)
        z = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        similarity = self.similarity(z)
        membership = self.membership()

        # An image is drawn to the prototypes of its class, and most to those that it is like.
        kl_to_each = self._kl_to_prototypes(mean, log_variance)
        weights = similarity * membership[y]
        kl = ((kl_to_each * weights).sum(1) / weights.sum(1)).mean()

        penalties = [_distance_from_orthonormal(self.prototypes[members.bool()]) for members in membership]
        orthogonality = torch.stack(penalties).mean()
        classification = cross_entropy(self.classifier(similarity), y)
        reconstruction = mse_loss(self.decode(z), x)
        return classification + reconstruction + kl + orthogonality

    def _kl_to_prototypes(self, mean: Tensor, log_variance: Tensor) -> Tensor:
        """(batch, prototypes): the KL divergence, per latent, from a unit Gaussian around each prototype."""
        variance_term = (log_variance.exp() - 1 - log_variance).mean(1, keepdim=True)
        mean_term = distances(mean, self.prototypes) ** 2 / self.LATENTS
        return (variance_term + mean_term) / 2


def _convolution_block(inputs: int, outputs: int) -> list[nn.Module]:
    """Layers that change the number of channels, and keep the height and width."""
    return [nn.Conv2d(inputs, outputs, kernel_size=3, padding=1), nn.ReLU(), nn.BatchNorm2d(outputs)]


def _doubling_block(channels: int) -> list[nn.Module]:
    """Layers that double the height and width."""
    doubling = nn.ConvTranspose2d(channels, channels, kernel_size=4, stride=2, padding=1)
    return [doubling, nn.ReLU(), nn.BatchNorm2d(channels)]


def _distance_from_orthonormal(prototypes: Tensor) -> Tensor:
    centred = prototypes - prototypes.mean(0)
    identity = torch.eye(len(centred), device=centred.device)
    return torch.linalg.matrix_norm(centred @ centred.T - identity)


ARCHITECTURES: dict[str, type[ProtoDNN] | type[ProtoVAE]] = {"protodnn": ProtoDNN, "protovae": ProtoVAE}
"""By the name that a training job gives as `model.source`."""
