"""Generators make suites."""

from dntest.generators import gans, transforms
from dntest.generators.base import SuiteMaker
from dntest.generators.boundary import BoundaryAugmentation
from dntest.generators.carlini_wagner import CarliniWagner
from dntest.generators.collected import Collected
from dntest.generators.deepfool import DeepFool
from dntest.generators.deepxplore import DeepXplore
from dntest.generators.distxplore import DistXplore
from dntest.generators.dlfuzz import DlFuzz
from dntest.generators.fuzz import Fuzz
from dntest.generators.gradient_sign import Bim, Fgsm, Pgd
from dntest.generators.pwws import Pwws
from dntest.generators.rewording import Synonyms, Typos
from dntest.generators.sinvad import Sinvad
from dntest.method import by_name

GENERATORS: dict[str, type[SuiteMaker]] = by_name(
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
    Fgsm,
    Bim,
    Pgd,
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
    gans.Gan,
    gans.Dcgan,
    gans.Acgan,
    gans.Pretrained,
)
