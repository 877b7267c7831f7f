"""How tokens are chosen: as the caller asks, and otherwise as the model's folder declares."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, get_type_hints

from interchange.arguments import check_integers, check_type
from interchange.errors import DecodingWarning, FileError, InputError

# Our name for each key of a generation config.
_KEYS = {
    "max_new_tokens": "max_tokens",
    "min_new_tokens": "min_tokens",
    "num_beams": "beams",
    "no_repeat_ngram_size": "no_repeat_ngram",
    "bad_words_ids": "suppress_sequences",
    "eos_token_id": "end_tokens",
    "forced_eos_token_id": "forced_end",
    "stop_strings": "stop_texts",
    "renormalize_logits": "renormalize",
    "random_seed": "seed",
    **{
        key: key
        for key in (
            *("max_length", "min_length", "length_penalty", "early_stopping"),
            *("temperature", "top_k", "top_p", "min_p", "repetition_penalty"),
            *("suppress_tokens", "begin_suppress_tokens"),
        )
    },
}
_LISTS = ("end_tokens", "forced_end", "stop_texts")
# What is not implemented, with the value at which it does nothing.
_NEUTRAL = {
    "num_return_sequences": 1,
    "num_beam_groups": 1,
    "diversity_penalty": 0,
    "typical_p": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "penalty_alpha": 0,
    "guidance_scale": 1,
    "encoder_repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": 0,
    "exponential_decay_length_penalty": None,
    "remove_invalid_values": False,
}
_READ_ELSEWHERE = (
    *("do_sample", "forced_bos_token_id", "forced_decoder_ids"),
    *("bos_token_id", "pad_token_id", "decoder_start_token_id"),
    *("language", "task", "lang_to_id", "task_to_id", "is_multilingual"),
    *("no_timestamps_token_id", "max_initial_timestamp_index"),
)
# These say how another program stores or returns its results, and choose no token.
_WITHOUT_EFFECT = (
    *("_", "transformers_version", "use_cache", "cache_", "output_", "return_", "batch_size"),
    *("past_present_share_buffer", "chunk_size", "compile_config", "disable_compile"),
    *("alignment_heads", "prev_sot_token_id", "trust_remote_code"),
)
KNOWN_KEYS = frozenset({*_KEYS, *_NEUTRAL, *_READ_ELSEWHERE})
_TOP_K = 50  # What a config that samples means if it gives none.


@dataclass(frozen=True)
class Settings:
    """A `length` counts the decoder's prompt too, and `tokens` only what is added to it."""

    max_tokens: int | None = None
    max_length: int | None = None
    min_tokens: int | None = None
    min_length: int = 0
    beams: int = 1
    length_penalty: float = 1.0
    early_stopping: bool | str = False
    temperature: float = 0.0
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    seed: int | None = None
    repetition_penalty: float = 1.0
    no_repeat_ngram: int = 0
    renormalize: bool = False
    suppress_tokens: Sequence[int] = ()
    begin_suppress_tokens: Sequence[int] = ()
    suppress_sequences: Sequence[Sequence[int]] = ()
    forced_tokens: Sequence[int] = ()
    forced_positions: Mapping[int, int] = field(default_factory=dict)
    forced_end: Sequence[int] = ()
    end_tokens: Sequence[int] = ()
    stop_texts: Sequence[str] = ()

    def __post_init__(self) -> None:
        for entry in fields(self):
            check_type(entry.name, getattr(self, entry.name), _HINTS[entry.name])
        check_integers(0, max_tokens=self.max_tokens, min_tokens=self.min_tokens, seed=self.seed)
        check_integers(0, no_repeat_ngram=self.no_repeat_ngram)
        check_integers(1, beams=self.beams, top_k=self.top_k)
        for name in ("suppress_tokens", "begin_suppress_tokens", "forced_tokens", "forced_end"):
            if min(getattr(self, name), default=0) < 0:
                raise InputError(f"{name} holds a negative number, which is no token.")
        ranges = {
            "temperature": ("0 or more", 0 <= self.temperature < float("inf")),
            "top_p": ("above 0 and at most 1", self.top_p is None or 0 < self.top_p <= 1),
            "min_p": ("from 0 to 1", 0 <= (self.min_p or 0) <= 1),
            "repetition_penalty": ("above 0", 0 < self.repetition_penalty < float("inf")),
            "length_penalty": ("from -20 to 20", abs(self.length_penalty) <= 20),
            "early_stopping": ("True, False or 'never'", self.early_stopping in (0, 1, "never")),
        }
        for name, (allowed, holds) in ranges.items():
            if not holds:
                raise InputError(f"{name} must be {allowed}, not {getattr(self, name)!r}.")

    def updated(self, **given: Any) -> "Settings":
        """With each of the caller's settings that is not None."""
        given = {name: value for name, value in given.items() if value is not None}
        if "temperature" not in given and given.keys() & {"top_k", "top_p", "min_p"}:
            given["temperature"] = self.temperature or 1.0
        # Whichever of the two the caller asks for replaces the other in the folder.
        if given.get("temperature"):
            given.setdefault("beams", 1)
        elif given.get("beams", 1) != 1:
            given["temperature"] = 0.0
        result = replace(self, **given)
        if result.beams > 1 and result.temperature:
            raise InputError(
                "Sampling within beam search is not implemented. Give --beams with "
                "--temperature 0, or sample with --beams 1."
            )
        return result

    def most_tokens(self, prompt_length: int) -> int | None:
        if self.max_tokens is not None or self.max_length is None:
            return self.max_tokens
        if prompt_length >= self.max_length:
            raise InputError(
                f"The prompt has {prompt_length} tokens, and the folder's max_length is "
                f"{self.max_length}. Give --max-tokens."
            )
        return self.max_length - prompt_length


_HINTS = get_type_hints(Settings)


def declared_settings(config: Mapping[str, Any], source: str) -> Settings:
    """What a generation config asks for. It warns of each setting that is not implemented."""
    config = {key: value for key, value in config.items() if value is not None}
    for key, value in config.items():
        is_followed = key in _KEYS or key in _READ_ELSEWHERE or key.startswith(_WITHOUT_EFFECT)
        if not is_followed and value != _NEUTRAL.get(key, False):
            warnings.warn(
                f"{source} sets {key} to {value!r}, which is not implemented. Decoding goes on "
                "without it.",
                DecodingWarning,
                stacklevel=2,
            )
    found = {_KEYS[key]: value for key, value in config.items() if key in _KEYS}
    found |= {n: [found[n]] for n in _LISTS if not isinstance(found.get(n, []), list)}
    if config.get("do_sample"):
        found = {"temperature": 1.0, **found, "top_k": found.get("top_k", _TOP_K) or None}
    else:
        found = {
            n: x for n, x in found.items() if n not in ("temperature", "top_k", "top_p", "min_p")
        }
    if found.get("seed") == -1:
        del found["seed"]
    try:
        forced = {**dict(config.get("forced_decoder_ids", ()))}
        forced[1] = config.get("forced_bos_token_id", forced.get(1))
        positions = {position: token for position, token in forced.items() if token is not None}
        return Settings(**found, forced_positions=positions)
    except (InputError, TypeError, ValueError) as error:
        raise FileError(f"{source} has a setting that cannot be used: {error}") from None
