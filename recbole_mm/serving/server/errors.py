"""Every refusal is one short sentence in JSON."""

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

_LONGEST = 400


async def error_response(_: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        error = _first_fault(error)
    assert isinstance(error, HTTPException)
    # A message may quote the request, which can be long or hold half of a surrogate pair.
    message = error.detail[:_LONGEST].encode(errors="replace").decode()
    return JSONResponse({"error": message}, error.status_code, error.headers)


def _first_fault(error: RequestValidationError) -> HTTPException:
    fault = error.errors()[0]
    if fault["type"] == "json_invalid":
        return HTTPException(400, "The body is not valid JSON.")
    place = ".".join(str(part)[:40] for part in fault["loc"][1:] or fault["loc"])
    return HTTPException(422, f"{place}: {fault['msg'].removeprefix('Value error, ')}.")
