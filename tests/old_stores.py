"""The projects in fixtures/store-COMMIT, each with the store that its commit wrote in `results`."""

import shutil
from pathlib import Path

import numpy as np
import torch
from PIL import Image

_AUTHORS_FOLDER = "/project"  # stands in the stored files for the folder in which the study ran


def write_data(folder):
    """Writes the projects' images and vectors. The legacy generator's stream never changes."""
    random, classes = np.random.RandomState(0), ("red", "green", "blue")
    for split, count in {"train": 48, "test": 30}.items():
        for number in range(count):
            pixels = random.randint(0, 128, (8, 8, 3))
            pixels[..., number % 3] += random.randint(0, 128)
            file = folder / "photos" / split / classes[number % 3] / f"{number}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(file)
    labels = np.arange(120) % 3
    vectors = (random.randint(0, 8, (120, 6)) + 4 * np.eye(3, 6)[labels]).astype(np.float32)
    np.savez(folder / "vectors.npz", x=vectors[:60], y=labels[:60], x_test=vectors[60:], y_test=labels[60:])


def held_out(folder, of_vectors):
    """Returns the test inputs as an exported model takes them, and their classes' numbers."""
    if of_vectors:
        with np.load(folder / "vectors.npz") as arrays:
            return torch.from_numpy(arrays["x_test"]), torch.from_numpy(arrays["y_test"])
    files = sorted(folder.glob("photos/test/*/*.png"))
    images = torch.from_numpy(np.stack([np.asarray(Image.open(file)) for file in files]))
    return images.permute(0, 3, 1, 2) / 255, torch.arange(3).repeat_interleave(len(files) // 3)


def old_project(commit, folder):
    """Sets the project up in `folder`, as if it had been run there, and returns that folder."""
    shutil.copytree(Path(__file__).parent / f"fixtures/store-{commit}", folder)
    write_data(folder)
    for file in folder.glob("results/**/*.json"):
        file.write_text(file.read_text("utf-8").replace(f'"{_AUTHORS_FOLDER}/', f'"{folder}/'), "utf-8")
    return folder
