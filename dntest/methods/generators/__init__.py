"""Generators make suites."""

from dntest.core.config import by_name
from dntest.methods.generators import transforms
from dntest.methods.generators.attacks.apgd import Apgd
from dntest.methods.generators.attacks.carlini_wagner import CarliniWagner
from dntest.methods.generators.attacks.deepfool import DeepFool
from dntest.methods.generators.attacks.pgd import Bim, Fgsm, Pgd
from dntest.methods.generators.attacks.square import Square
from dntest.methods.generators.attacks.worst_case import WorstCase
from dntest.methods.generators.base import SuiteSource
from dntest.methods.generators.collected import Collected
from dntest.methods.generators.corruptions.corruption import Corruption
from dntest.methods.generators.generative import gan
from dntest.methods.generators.generative.sinvad import Sinvad
from dntest.methods.generators.search.boundary_augmentation import BoundaryAugmentation
from dntest.methods.generators.search.deepxplore import DeepXplore
from dntest.methods.generators.search.distxplore import DistXplore
from dntest.methods.generators.search.dlfuzz import DlFuzz
from dntest.methods.generators.search.fuzz import Fuzz
from dntest.methods.generators.text.perturbations import Synonyms, Typos
from dntest.methods.generators.text.pwws import Pwws

GENERATORS: dict[str, type[SuiteSource]] = by_name(
    Collected,
    transforms.Original,
    transforms.Blur,
    transforms.Brightness,
    transforms.Contrast,
    transforms.Noise,
    transforms.Translation,
    transforms.Rotation,
    transforms.Scale,
    transforms.Shear,
    Corruption,
    Fgsm,
    Bim,
    Pgd,
    Apgd,
    Square,
    WorstCase,
    CarliniWagner,
    DeepFool,
    DeepXplore,
    DlFuzz,
    Sinvad,
    Fuzz,
    BoundaryAugmentation,
    DistXplore,
    Typos,
    Synonyms,
    Pwws,
    gan.Gan,
    gan.Dcgan,
    gan.Acgan,
    gan.Pretrained,
)
