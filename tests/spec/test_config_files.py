"""`config`: a trial's version of the file, as the libraries that scripts use read it."""

import json
import tomllib
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf
from ruamel.yaml import YAML

from sweeps.errors import InputError
from sweeps.spec.task.config_file import ConfigFile
from tests.helpers import read_sweep, write

BLOCKS = """\
# A comment
defaults: &base
  lr: &rate 1e-3   # the rate
  decay: !!float 1e-4
train:
  <<: *base
  note: |
    two
    lines
  empty:
  other: *rate
model:
    layers:
    - width: 64    # odd indentation
      act: relu
    - {width: 32, act: 'tanh'}
    name: "net"
a.b: 1
last: [1, 2]"""
PATHS = [
    "defaults.lr", "defaults.decay", "train.lr", "train.note", "train.empty", "train.other", "model.layers",
    "model.layers.0.width", "model.layers.1.act", "model.layers.1", "model.name", "last.1", "last", "model",
    "+train.new", "+new.inner", "+model.layers.0.new", "+model.layers.1.new", "+train.empty.new",
]  # fmt: skip
TEXTS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="$\0")) | st.sampled_from(
    ["on", "no", "007", "1e-5", "null", "", "a: b", "#", "*x", "1.10", "2024-01-01", "\x85\u2028"]
)
SCALARS = st.booleans() | st.integers(-(2**53), 2**53) | st.floats(allow_nan=False, allow_infinity=False) | TEXTS
VALUES = st.none() | SCALARS | st.lists(SCALARS, max_size=3) | st.dictionaries(st.sampled_from(["on", "b"]), SCALARS)
READERS = {
    "PyYAML": yaml.safe_load,
    "ruamel": YAML(typ="safe", pure=True).load,
    "OmegaConf": lambda text: OmegaConf.to_container(OmegaConf.create(text)),
}


def at(data, path):
    for key in path.lstrip("+").split("."):
        data = data[int(key) if isinstance(data, list) else key]
    return data


def is_same(got, meant):
    return got == meant and isinstance(got, bool) == isinstance(meant, bool)


@given(st.sampled_from(PATHS), VALUES, st.sampled_from(["\n", "\r\n"]))
def test_any_value_comes_back_as_itself_and_the_rest_stays(path, value, ending):
    text = ConfigFile("c.yaml", BLOCKS.replace("\n", ending)).with_values({path: value})
    for name, read in READERS.items():
        assert is_same(at(read(text), path), value), (name, text)
        assert read(text)["a.b"] == 1
        untouched = "defaults" if path.lstrip("+").startswith(("model", "last")) else "model"
        assert read(text)[untouched] == read(BLOCKS)[untouched]
    assert "# the rate" in text and text.count("\r\n") == text.count("\n") * (ending == "\r\n")


@given(
    st.sampled_from(["optim.lr", "dims.1", "dims", "+optim.new", "+empty.new"]),
    VALUES,
    st.sampled_from([None, "\t", 2]),
)
def test_json(path, value, indent):
    original = json.dumps({"optim": {"lr": 0.1}, "dims": [1, 2], "empty": {}, "é": "\U0001f600"}, indent=indent)
    text = ConfigFile("c.json", original).with_values({path: value})
    assert is_same(at(json.loads(text), path), value) and json.loads(text)["é"] == "\U0001f600"
    if indent != "\t":
        assert is_same(at(yaml.safe_load(text), path), value)


@given(st.sampled_from(["optim.lr", "layers.0.width", "+optim.new", "+new.inner", "top"]), SCALARS)
def test_toml(path, value):
    original = "top = 'x'\n[optim]  # kept\nlr = 1e-3  # too\n\n[[layers]]\nwidth = 4\n"
    text = ConfigFile("c.toml", original).with_values({path: value})
    assert is_same(at(tomllib.loads(text), path), value) and "# kept" in text and "# too" in text


@pytest.mark.parametrize("data", [BLOCKS.encode(), b"\xef\xbb\xbf# caf\xe9\r\nmodel: {name: net}\r\n\r\n"])
def test_with_no_change_it_is_the_original(data):
    Path("c.yaml").write_bytes(data)
    config = ConfigFile.read("c.yaml", Path())
    for values in ({}, {"model.name": "net"}):
        assert config.with_values(values).encode(errors="surrogateescape") == data
    changed = config.with_values({"model.name": "other"}).encode(errors="surrogateescape")
    assert changed == data.replace(b'"net"', b"net").replace(b"net", b'"other"')


def test_tags_anchors_and_interpolations_stay_and_nothing_runs():
    text = "x: !!python/object/apply:os.mkdir [made]\nlr: &lr 0.1\nnet: !new:Net\n  p: 0.5\n  q: ${lr}\nr: *lr\nd: !deg 3\n"
    changed = ConfigFile("c.yaml", text).with_values({"lr": 1, "net.p": 0.25, "d": 4})
    assert changed == text.replace("0.1", "1.0").replace("0.5", "0.25").replace("3", "4") and not Path("made").exists()


@pytest.mark.parametrize(
    ("name", "text", "keys", "said"),
    [
        ("c.yaml", "optim: {lr: 1}", {"parameters": {"optim.lrr": [1, 2]}}, r"sweep.yaml:1: .*no optim.lrr. Did you mean `optim.lr`\? To add it, write \+optim.lrr"),
        ("c.yaml", "a: 1", {"baseline": {"b": 1}}, "baseline.b: c.yaml has no b"),
        ("c.yaml", "a: 1\nb: [1\nc: 2", {}, "c.yaml:3: this is not valid YAML"),
        ("c.json", '{\n"a": 1,\n}', {}, r"c.json:\d: this is not valid JSON"),
        ("c.toml", "a = 1\nb = = 2", {}, "c.toml:2: this is not valid TOML"),
        ("c.toml", "a = 1", {"parameters": {"a": [1, None]}}, "TOML has no null"),
        ("c.yaml", "a: &a {x: 1}\nb: *a", {"parameters": {"b.x": [1, 2]}}, "the alias at c.yaml:2"),
        ("c.yaml", "a: 1", {"config": "cc.yaml"}, "Did you mean `c.yaml`"),
        ("c.ini", "a = 1", {}, "does not end in"),
        ("c.yaml", "a: 1", {"cwd": "workdir"}, r"Pass \$\{config\}"),
        ("c.yaml", "a: 1", {"command": ["echo", "x=${a}"], "parameters": {"a": 1}}, r"write \$\{param:a\}"),
        ("c.yaml", "a: 1", {"command": ["echo", "${param:b}"], "parameters": {"a": 1}}, "names no parameter"),
        ("c.yaml", "a: 1", {"command": ["echo", "${confg}"]}, "Did you mean `config`"),
    ],
)  # fmt: skip
def test_a_refusal(name, text, keys, said):
    write(name, text), write("train.py", "")
    with pytest.raises(InputError, match=said):
        read_sweep(write("sweep.yaml", {"program": "train.py", "config": name} | keys))
