"""From a method's arguments to a call whose scores can be streamed."""

from collections.abc import Mapping
from typing import Any, cast

from lossd.calls import Call, OptionsT, in_streaming_order, make_call
from lossd.errors import InvalidInput
from lossd.keyed import in_class_order


def score_call(model: type[OptionsT], arguments: Mapping[str, Any]) -> Call[OptionsT]:
    """`model` has a `class_axis`."""
    call = make_call(model, with_weights_in_order(arguments))
    return in_streaming_order(cast(Call[Any], call))


def with_weights_in_order(arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(arguments, Mapping) and arguments.get("weights") is not None:
        given = arguments.get("classes")
        weights, classes = in_class_order("weights", arguments["weights"], given)
        if given is None and classes is not None:
            raise InvalidInput("weights are keyed by name; pass classes=[...] in column order.")
        arguments = {**arguments, "weights": weights}
    return arguments
