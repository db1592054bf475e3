"""AWS's wire formats from the server's side. Every rule comes from botocore's service models."""

import json
from datetime import UTC, datetime
from functools import cache
from urllib.parse import parse_qsl
from xml.sax.saxutils import escape

from botocore.loaders import Loader
from botocore.model import OperationNotFoundError, ServiceModel
from botocore.utils import parse_timestamp
from botocore.validate import ParamValidator

_LOADER = Loader()
_SCALARS = {
    "boolean": {"true": True, "false": False}.__getitem__,
    "integer": int,
    "long": int,
    "double": float,
    "timestamp": parse_timestamp,
}


class AwsError(Exception):
    def __init__(self, code, message, status=400, **fields):
        """`fields` are further members of the error's shape, in a JSON protocol."""
        super().__init__(f"{code}: {message}")
        self.fields = fields
        self.code, self.message, self.status = code, message, status


@cache
def _service_model(service):
    return ServiceModel(_LOADER.load_service_model(service, "service-2"), service)


def operation_model(service, name):
    try:
        return _service_model(service).operation_model(name)
    except OperationNotFoundError:
        raise AwsError("InvalidAction", f"The action {name} is not valid for {service}.") from None


def read_form(body):
    """The action, and the other fields nested by the dots in their names."""
    tree = {}
    for key, value in parse_qsl(body.decode(), keep_blank_values=True):
        *parents, leaf = key.split(".")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[leaf] = value
    tree.pop("Version", None)
    return tree.pop("Action", ""), tree


def read_request(operation, fields):
    """The parameters as boto3 names them, once they have passed the model's checks."""
    shape = operation.input_shape
    protocol = operation.service_model.protocol
    params = fields if protocol in ("json", "rest-json") else _from_form(shape, fields, protocol)
    check(operation, params)
    return params


def check(operation, params):
    report = ParamValidator().validate(params, operation.input_shape)
    if report.has_errors():
        raise AwsError("ValidationError", report.generate_report())
    _check_values(operation.input_shape, params)


def write_reply(operation, result):
    protocol = operation.service_model.protocol
    if protocol in ("json", "rest-json"):
        return json.dumps(result).encode()
    parts = []
    if operation.output_shape:
        _write_xml(operation.output_shape, result, parts)
    inner = "".join(parts)
    if protocol == "query":
        inner = f"<{operation.name}Result>{inner}</{operation.name}Result>"
    return f"<{operation.name}Response>{inner}</{operation.name}Response>".encode()


def write_error(service, error):
    protocol = _service_model(service).protocol
    if protocol in ("json", "rest-json"):
        return json.dumps({"__type": error.code, "message": error.message, **error.fields}).encode()
    inner = f"<Error><Code>{error.code}</Code><Message>{escape(error.message)}</Message></Error>"
    if protocol == "query":
        return f"<ErrorResponse>{inner}</ErrorResponse>".encode()
    return f"<Response><Errors>{inner}</Errors><RequestID>0</RequestID></Response>".encode()


def _from_form(shape, node, protocol):
    if shape.type_name == "structure":
        members = {
            _form_name(name, member, protocol): name for name, member in shape.members.items()
        }
        for key in node.keys() - members.keys():
            raise AwsError("UnknownParameter", f"The parameter {key} is not recognized")
        return {
            members[key]: _from_form(shape.members[members[key]], child, protocol)
            for key, child in node.items()
        }
    if shape.type_name == "list":
        items = (node or {}) if protocol == "ec2" else (node or {}).get("member", {})
        return [_from_form(shape.member, items[key], protocol) for key in sorted(items, key=int)]
    try:
        return _SCALARS.get(shape.type_name, str)(node)
    except (KeyError, ValueError):
        raise AwsError("InvalidParameterValue", f"Invalid value '{node}'") from None


def _form_name(name, member, protocol):
    name = member.serialization.get("queryName") or member.serialization.get("name", name)
    return name[0].upper() + name[1:] if protocol == "ec2" else name


def _check_values(shape, value):
    """The limits that botocore leaves to the server."""
    if shape.type_name == "structure":
        for name, child in value.items():
            _check_values(shape.members[name], child)
    elif shape.type_name == "list":
        for child in value:
            _check_values(shape.member, child)
    elif shape.type_name in ("string", "integer"):
        size = len(value) if shape.type_name == "string" else value
        # The catalog, not the model, says which instance types exist.
        allowed = shape.name != "InstanceType" and shape.metadata.get("enum")
        if (allowed and value not in allowed) or size > shape.metadata.get("max", size):
            raise AwsError("InvalidParameterValue", f"Invalid value '{value}' for {shape.name}")


def _write_xml(shape, value, parts):
    if shape.type_name == "structure":
        children = [
            (shape.members[name], name, child)
            for name, child in value.items()
            if child is not None and name in shape.members
        ]
    elif shape.type_name == "list":
        children = [(shape.member, "member", child) for child in value]
    else:
        parts.append(_text(value))
        return
    for member, name, child in children:
        tag = member.serialization.get("name", name)
        parts.append(f"<{tag}>")
        _write_xml(member, child, parts)
        parts.append(f"</{tag}>")


def _text(value):
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return str(value).lower() if isinstance(value, bool) else escape(str(value))
