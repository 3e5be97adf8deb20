"""A user's typed function as a tool: its description for the model, and the check of a call's arguments."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema

from tandem_rlvr.core.errors import MalformedCall, TandemError
from tandem_rlvr.core.user_code import blaming


class WithoutTitles(GenerateJsonSchema):
    """A field's title would only repeat its name, in every prompt."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@dataclass(frozen=True)
class Tool:
    function: Callable[..., Any]
    is_method: bool  # of the environment's class
    arguments: type[BaseModel] = field(compare=False)
    schema: dict[str, Any] = field(compare=False)  # in the form that chat templates take

    @classmethod
    def of(cls, function: Callable[..., Any], is_method: bool = False) -> "Tool":
        name, description = function.__name__, inspect.getdoc(function)
        if not description:
            raise TandemError(f"The tool {name} needs a docstring, which is how the model learns what it does.")
        with blaming(f"The arguments of the tool {name} cannot be described in JSON"):
            types, fields = get_type_hints(function, include_extras=True), dict[str, Any]()
            for parameter in list(inspect.signature(function).parameters.values())[is_method:]:
                is_named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
                if parameter.name not in types or not is_named:
                    raise TandemError(f"The argument {parameter} of the tool {name} needs a name and a type.")
                default = ... if parameter.default is parameter.empty else parameter.default
                # The prefix keeps an argument such as `json` or `schema` apart from pydantic's own names.
                fields[f"given_{parameter.name}"] = types[parameter.name], Field(default, alias=parameter.name)
            arguments = create_model(name, __config__=ConfigDict(extra="forbid", allow_inf_nan=False), **fields)
            parameters = arguments.model_json_schema(schema_generator=WithoutTitles)
        del parameters["title"], parameters["additionalProperties"]
        about = {"name": name, "description": description, "parameters": parameters}
        return cls(function, is_method, arguments, {"type": "function", "function": about})

    @property
    def name(self) -> str:
        return self.function.__name__

    def bound(self, instance: Any, arguments: Mapping[str, Any]) -> Callable[[], Any]:
        """Return the function with a call's arguments. Raise MalformedCall if they do not suit its types."""
        try:
            checked = self.arguments.model_validate(arguments)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
            raise MalformedCall(f"The arguments of {self.name} are wrong. {'. '.join(faults)}.") from error
        keywords = {name.removeprefix("given_"): value for name, value in checked}
        return partial(self.function, *[instance] * self.is_method, **keywords)
