"""A minimal timm inference loop: classifies each photo by its nearest class mean, and prints the accuracy.

python timm_loop.py MODEL SIZE MEANS.safetensors PHOTOS DEVICE WORKERS
"""

import sys

import timm
import torch
from safetensors.torch import load_file
from torchvision.datasets import ImageFolder

if __name__ == "__main__":
    name, size, means_file, directory, device, workers = sys.argv[1:]
    model = timm.create_model(name, pretrained=True, num_classes=0, img_size=int(size)).eval().to(device)
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, int(size), int(size))}
    photos = ImageFolder(directory, timm.data.create_transform(**config))
    means, correct_count = load_file(means_file, device)["means"], 0
    with torch.inference_mode():
        for images, labels in torch.utils.data.DataLoader(photos, 8, num_workers=int(workers)):
            correct_count += ((model(images.to(device)) @ means.T).argmax(dim=1).cpu() == labels).sum().item()
    print(correct_count / len(photos))
