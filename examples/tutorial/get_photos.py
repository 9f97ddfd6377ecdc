"""Copy twelve of scikit-image's sample photographs, and six captions, into the current folder.

The photographs are in the public domain or under CC0. The captions are model-labelled.
"""

import shutil
from importlib.resources import files
from pathlib import Path

NAMES = """astronaut.png brick.png camera.png chelsea.png clock_motion.png coffee.png coins.png
grass.png gravel.png hubble_deep_field.jpg moon.png rocket.jpg""".split()

Path("photos").mkdir(exist_ok=True)
for name in NAMES:
    Path("photos", name).write_bytes((files("skimage") / "data" / name).read_bytes())
shutil.copy(Path(__file__).with_name("captions.csv"), ".")
