"""The easyfsl implementation of each benchmark case, following easyfsl's notebooks.

`tuning` is "none", "allocator" (fslkit's glibc setting), or "all", which adds pre-decoded images, the channels-last
memory format, bfloat16 where the hardware supports it, and a fused optimiser.
"""

import json
import random
import time
from pathlib import Path

import numpy as np
import torch
from easyfsl import methods
from easyfsl.datasets import FeaturesDataset, FewShotDataset
from easyfsl.samplers import TaskSampler
from easyfsl.utils import evaluate as evaluate_on
from easyfsl.utils import predict_embeddings
from PIL import Image
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import DataLoader, Sampler
from torchvision import transforms

import fslkit
from fslkit.base.devices import uses_bfloat16
from side_by_side import work
from side_by_side.work import ImageDataset, Timing

Sampler.__init__ = lambda self, data_source=None: None  # torch has dropped the argument that TaskSampler passes


class ImageFileDataset(FewShotDataset):
    def __init__(self, images: ImageDataset, split: str) -> None:
        self.paths, self.labels = json.loads(images.listing.read_text())[split]
        self.mode, self.decoded = "L" if images.channels == 1 else "RGB", {}
        resize = transforms.Resize((images.size,) * 2, transforms.InterpolationMode.BICUBIC)
        self.transform = transforms.Compose([resize, transforms.ToTensor(), transforms.Normalize(0.5, 0.25)])

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        if row in self.decoded:
            return self.decoded[row]
        return self.transform(Image.open(self.paths[row]).convert(self.mode)), self.labels[row]

    def __len__(self) -> int:
        return len(self.paths)

    def get_labels(self) -> list[int]:
        return self.labels


class Conv4(nn.Module):
    """The standard Conv-4, which easyfsl lacks, with the parameter names of fslkit's weights."""

    def __init__(self, channels: int, weights: Path, tuning: str, device: str) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(nn.Sequential() for _ in range(4)))
        for block, inputs in zip(self.blocks, (channels, 64, 64, 64), strict=True):
            block.conv, block.norm = nn.Conv2d(inputs, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64)
            block.relu, block.pool = nn.ReLU(inplace=True), nn.MaxPool2d(2)
        stored = load_file(weights / "weights.safetensors")
        self.load_state_dict({name: stored[f"model/backbone.{name}"] for name in self.state_dict()})
        self.layout = torch.channels_last if tuning == "all" else torch.contiguous_format
        self.use_bfloat16 = tuning == "all" and uses_bfloat16("auto", torch.device(device))
        self.to(device, memory_format=self.layout)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(images.device.type, torch.bfloat16, enabled=self.use_bfloat16):
            return self.blocks(images.contiguous(memory_format=self.layout)).flatten(1).float()


class PowerTransform(nn.Module):
    """PT-MAP's power transform. easyfsl omits the L2 normalisation, without which its exponentials underflow."""

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return nn.functional.normalize((features + 1e-6).sqrt())


def _set_up(tuning: str) -> None:
    random.seed(0)
    if tuning != "none":
        fslkit.keep_freed_memory()


def _create_loader(data: FewShotDataset, *shape: int, workers: int = 0, decode_first: bool = False) -> DataLoader:
    episodes = list(sampler := TaskSampler(data, *shape)) if decode_first else (sampler := TaskSampler(data, *shape))
    if decode_first:
        data.decoded = {row: data[row] for rows in episodes for row in rows}
    return DataLoader(data, batch_sampler=episodes, num_workers=workers, collate_fn=sampler.episodic_collate_fn)


def train(images: ImageDataset, start: Path, device: str, tuning: str, workers: int) -> Timing:
    _set_up(tuning)
    model = methods.PrototypicalNetworks(Conv4(images.channels, start, tuning, device)).to(device)
    optimiser = torch.optim.Adam(model.parameters(), 0.001, fused=tuning == "all" or None)
    shape = (work.WAYS, work.SHOTS, work.QUERIES, images.steps)
    loader = _create_loader(
        ImageFileDataset(images, "train"), *shape, workers=workers * (tuning != "all"), decode_first=tuning == "all"
    )
    timestamps, losses = [], []
    for support, support_labels, queries, query_labels, _ in loader:
        optimiser.zero_grad()
        model.process_support_set(support.to(device), support_labels.to(device))
        loss = nn.functional.cross_entropy(-model(queries.to(device)).square(), query_labels.to(device))
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
        timestamps.append(time.perf_counter())
    return Timing(
        (timestamps[-1] - timestamps[work.WARMUP_STEPS - 1]) / (len(timestamps) - work.WARMUP_STEPS), np.mean(losses)
    )


def _time_evaluation(model: methods.FewShotClassifier, loader: DataLoader, device: str) -> Timing:
    start_time = time.perf_counter()
    accuracy = evaluate_on(model.to(device), loader, device, use_tqdm=False)
    return Timing((time.perf_counter() - start_time) * work.EPISODES / len(loader), accuracy)


def evaluate(images: ImageDataset, run: Path, device: str, tuning: str, workers: int, episodes: int) -> Timing:
    _set_up(tuning)
    model = methods.PrototypicalNetworks(Conv4(images.channels, run, tuning, device))
    return _time_evaluation(
        model, _create_loader(ImageFileDataset(images, "test"), 20, 5, 5, episodes, workers=workers), device
    )


def embed_then_evaluate(images: ImageDataset, run: Path, device: str, tuning: str, workers: int) -> Timing:
    """Follow easyfsl's notebook on pre-extracted features."""
    _set_up(tuning)
    start_time, network = time.perf_counter(), Conv4(images.channels, run, tuning, device).eval()
    table = predict_embeddings(DataLoader(ImageFileDataset(images, "test"), 64, num_workers=workers), network, device)
    loader = _create_loader(FeaturesDataset.from_dataframe(table), 20, 5, 5, work.EPISODES)
    return _time_evaluation(methods.PrototypicalNetworks(), loader, device)._replace(
        seconds=time.perf_counter() - start_time
    )


def score(
    features: Path, class_name: str, options: dict[str, object], device: str, tuning: str, episodes: int
) -> Timing:
    _set_up(tuning)
    stored, methods.pt_map.MAXIMUM_SINKHORN_ITERATIONS = np.load(features), 30  # fslkit's fixed count
    data = FeaturesDataset(stored["labels"].tolist(), torch.from_numpy(stored["features"]), [])
    if class_name == "PTMAP":
        options = {"backbone": PowerTransform(), "power_factor": 1}
    _time_evaluation(model := getattr(methods, class_name)(**options), _create_loader(data, 5, 5, 15, 2), device)
    return _time_evaluation(model, _create_loader(data, 5, 5, 15, episodes), device)
