"""Categories, labels and maps."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from executor.reference.kernels.arguments import chosen
from executor.reference.kernels.ml import ml_kernel
from executor.reference.kernels.ml.scores import one_of
from interchange.tensors import Array, DType

Ints: TypeAlias = Sequence[int] | None
Strings: TypeAlias = Sequence[str] | None
Lookup: TypeAlias = Callable[[Array], Array]


def _positions(keys: Array) -> Lookup:
    """Finds each element among the keys, or gives -1. NaN finds NaN; the last repeat wins."""

    def hashable(array: Array) -> list[Any]:
        return [None if key != key else key for key in array.ravel().tolist()]

    position = {key: index for index, key in enumerate(hashable(keys))}

    def find(x: Array) -> Array:
        if (x.dtype == object) != (keys.dtype == object):
            raise ValueError("strings and numbers cannot be looked up in each other")
        return np.array([position.get(key, -1) for key in hashable(x)], np.int64).reshape(x.shape)

    return find


def _lookup(keys: Array, values: Array, default: Any) -> Lookup:
    if len(keys) != len(values):
        raise ValueError(f"there are {len(keys)} keys for {len(values)} values")
    find, table = _positions(keys), np.append(values, np.array(default, values.dtype))
    return lambda x: table[find(x).ravel()].reshape(x.shape)


@ml_kernel("CategoryMapper", prepares=True)
def category_mapper(
    _: Array | None,
    *,
    cats_int64s: Ints,
    cats_strings: Strings,
    default_int64: int,
    default_string: str,
) -> Lookup:
    numbers, texts = one_of(cats_int64s=cats_int64s), one_of(cats_strings=cats_strings)
    encode, decode = _lookup(texts, numbers, default_int64), _lookup(numbers, texts, default_string)
    return lambda x: encode(x) if x.dtype == object else decode(x)


@ml_kernel("LabelEncoder", prepares=True)
def listed_label_encoder(
    x: Array | None, *, classes_strings: Strings, default_int64: int, default_string: str
) -> Lookup:
    return category_mapper(
        x,
        cats_int64s=range(len(classes_strings or ())),
        cats_strings=classes_strings,
        default_int64=default_int64,
        default_string=default_string,
    )


@ml_kernel("LabelEncoder", since=2, prepares=True)
def label_encoder(
    _: Array | None,
    *,
    keys_floats: Sequence[float] | None,
    keys_int64s: Ints,
    keys_strings: Strings,
    keys_tensor: Array | None,
    values_floats: Sequence[float] | None,
    values_int64s: Ints,
    values_strings: Strings,
    values_tensor: Array | None,
    default_float: float,
    default_int64: int,
    default_string: str,
    default_tensor: Array | None,
) -> Lookup:
    keys = one_of(
        keys_floats=keys_floats,
        keys_int64s=keys_int64s,
        keys_strings=keys_strings,
        keys_tensor=keys_tensor,
    )
    values = one_of(
        values_floats=values_floats,
        values_int64s=values_int64s,
        values_strings=values_strings,
        values_tensor=values_tensor,
    )
    by_kind = {"f": default_float, "O": default_string}.get(values.dtype.kind, default_int64)
    return _lookup(keys, values, by_kind if default_tensor is None else default_tensor.item())


@ml_kernel("OneHotEncoder", prepares=True)
def one_hot_encoder(
    _: Array | None, *, cats_int64s: Ints, cats_strings: Strings, zeros: int, float_type: DType
) -> Lookup:
    categories = one_of(cats_int64s=cats_int64s, cats_strings=cats_strings)
    find = _positions(categories)

    def encode(x: Array) -> Array:
        positions = find(np.trunc(x) if x.dtype.kind == "f" else x)
        if not zeros and (positions < 0).any():
            raise ValueError(f"{x[positions < 0].tolist()[0]!r} is not one of the categories")
        return np.asarray(positions[..., None] == np.arange(len(categories)), float_type)

    return encode


@ml_kernel("ZipMap")
def zip_map(
    x: Array, *, classlabels_int64s: Ints, classlabels_strings: Strings
) -> list[dict[Any, float]]:
    keys = one_of(classlabels_int64s=classlabels_int64s, classlabels_strings=classlabels_strings)
    if x.ndim not in (1, 2) or x.shape[-1] != len(keys):
        raise ValueError(f"the input must have a column for each of {len(keys)} labels")
    return [dict(zip(keys.tolist(), row, strict=True)) for row in np.atleast_2d(x).tolist()]


@ml_kernel("DictVectorizer")
def dict_vectorizer(
    x: Mapping[Any, Any], *, int64_vocabulary: Ints, string_vocabulary: Strings, float_type: DType
) -> Array:
    words = one_of(int64_vocabulary=int64_vocabulary, string_vocabulary=string_vocabulary)
    # A dict has no element type but that of its values. Python's float stands for float32.
    sample = next(iter(x.values()), 0.0)
    dtype: Any = {str: object, int: np.int64, float: float_type}.get(type(sample), type(sample))
    return np.array([[x.get(word, "" if dtype is object else 0) for word in words.tolist()]], dtype)


@ml_kernel("CastMap")
def cast_map(
    x: Mapping[int, Any], *, cast_to: str, map_form: str, max_map: int, float_type: DType
) -> Array:
    casts: dict[str, tuple[Callable[[Any], Any], Any, Any]] = {
        "TO_FLOAT": (float, 0, float_type),
        "TO_INT64": (_as_integer, 0, np.int64),
        "TO_STRING": (lambda v: v if isinstance(v, str) else f"{v:f}", "0.f", object),
    }
    convert, absent, dtype = chosen("cast_to", cast_to, casts)
    is_sparse = chosen("map_form", map_form, {"DENSE": False, "SPARSE": True})
    if is_sparse and (outside := [key for key in x if not 0 <= key < max_map]):
        raise ValueError(f"the key {outside[0]} is outside the {max_map} places of max_map")
    keys = range(max_map) if is_sparse else sorted(x)
    return np.array([[convert(x[key]) if key in x else absent for key in keys]], dtype)


def _as_integer(value: Any) -> int:
    return int(float(value) if isinstance(value, str) and "." in value else value)
