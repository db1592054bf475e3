"""The two forms in which Google refuses: an HTTP error, and an operation that fails."""


class GcpError(Exception):
    def __init__(self, status, reason, message):
        super().__init__(message)
        self.status, self.reason, self.message = status, reason, message

    def as_reply(self):
        problem = {"message": self.message, "domain": "global", "reason": self.reason}
        error = {"code": self.status, "message": self.message}
        # Compute Engine gives reasons in camel case, and the newer APIs a status in capitals.
        error |= {"status": self.reason} if self.reason.isupper() else {"errors": [problem]}
        return {"error": error}

    def as_operation(self):
        problem = {"code": self.reason, "message": self.message}
        return {"error": {"errors": [problem]}, "httpErrorStatusCode": self.status}


def invalid(message):
    return GcpError(400, "invalid", message)


def not_found(path):
    return GcpError(404, "notFound", f"The resource '{path}' was not found")


def not_ready(path):
    return GcpError(400, "resourceNotReady", f"The resource '{path}' is not ready")


def forbidden(permission):
    return GcpError(403, "forbidden", f"Required '{permission}' permission for the project")


def unavailable(zone):
    return GcpError(503, "backendError", f"The service is currently unavailable in {zone}.")
