"""What a seed decides, observed through commands. `record.py` stores it, and `test_seeds.py` compares it."""

from tests.release.project import DATA, LIVE, MODEL, SPEC, command, read_csv, write_project, write_texts

EXACT = ("original", "brightness", "contrast", "noise", "plugins:Jitter")
INTERPOLATED = ("blur", "translation", "rotation", "scale", "shear")
"""OpenCV may round these differently on another CPU, so their distances stand in for their ids."""


def named(methods, **settings):
    return {method.rpartition(":")[2]: {"method": method, "count": 6, **settings} for method in methods}


def columns(cases, suites, *names):
    return {suite: cases.loc[cases["suite"] == suite, list(names)].to_dict("list") for suite in suites}


def observe(sandbox, seed):
    write_project()
    generators = named(EXACT) | named(INTERPOLATED) | {"live": LIVE}
    generators["trained"] = {"method": "noise", "count": 4, "sources": "train"}
    prioritizers = {"doubt": {"method": "margin"}, "lots": {"method": "random"}}
    sandbox.run(seed=seed, model=MODEL, data=DATA, generators=generators, prioritizers=prioritizers)
    cases = sandbox.cases
    exact = columns(cases, [*named(EXACT), "trained"], "case", "source") | columns(cases, INTERPOLATED, "source")
    distances = {suite: cases["distance"][cases["suite"] == suite].round(3).tolist() for suite in INTERPOLATED}

    sheets = {"doubt": ["live"], "lots": ["live", "--by", "lots", "--random", 0.5], "marks": ["noise"]}
    for name, arguments in sheets.items():
        command(sandbox, "sheet", SPEC, *arguments, "--budget", 8, "--to", name)
        exact[f"sheet {name}"] = [f"{row['case']} {row['pick']}" for row in read_csv(f"{name}/sheet.csv")]

    texts = write_texts()
    sandbox.run(seed=seed, **texts, generators=named(["typos"]) | named(["synonyms"], synonyms="synonyms.csv"))
    exact |= columns(sandbox.cases, ["typos", "synonyms"], "case", "source")
    return {"exact": exact, "distances": distances}
