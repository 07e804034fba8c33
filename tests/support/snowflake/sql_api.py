"""Snowflake's SQL API, as far as SnowflakeSqlApiHook uses it."""

import threading

from airflow_snowlineage.sandbox.results import encode
from airflow_snowlineage.sandbox.server import Reply
from airflow_snowlineage.sandbox.service import Service, batch_of

# The redirected hook appends Snowflake's domain to a loopback URL, which makes it part of the path.
STATEMENTS = "/[^/]+/api/v2/statements"


class SqlApiService(Service):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.routes |= {
            STATEMENTS: self.submit_statement,
            f"{STATEMENTS}/([^/]+)": self.statement_status,
            f"{STATEMENTS}/([^/]+)/cancel": self.cancel_statement,
        }

    def submit_statement(self, request):
        body = request.body
        user, _, account = request.authorization.rpartition("@")
        context = {key: body.get(key) for key in ("database", "schema", "warehouse", "role")}
        session = self.account.open_session(account, user, context, {})
        batch = batch_of(body.get("bindings") or {})
        query = self.account.submit(session, body["statement"], body.get("parameters", {}), batch)
        threading.Thread(target=self._close_when_done, args=(query,), daemon=True).start()
        if request.arguments.get("async", "").lower() == "true":
            return _running(query)
        query.done.wait()
        return self.statement_status(request, query.id)

    def statement_status(self, request, handle):
        query = self.account.queries.get(handle)
        if query is None:
            return Reply({"code": "000709", "message": f"Statement {handle} not found"}, 422)
        if not query.done.is_set():
            return _running(query)
        if error := query.error:
            described = {"code": f"{error.code:06}", "sqlState": error.state, "message": str(error)}
            return Reply({**described, "statementHandle": handle}, 422)
        result = encode(query.result, as_json=True)
        body = {
            "code": "090001",
            "message": "Statement executed successfully.",
            "statementHandle": handle,
            "resultSetMetaData": {
                "numRows": result["total"],
                "rowType": result["rowtype"],
                "partitionInfo": [{"rowCount": result["total"]}],
            },
            "data": result["rowset"],
        }
        if query.statements:
            body["statementHandles"] = [statement.id for statement in query.statements]
        return Reply(body)

    def cancel_statement(self, request, handle):
        self.abort(request, handle)
        return Reply({"code": "000604", "message": "Cancelled.", "statementHandle": handle})

    def _close_when_done(self, query):
        query.done.wait()
        self.account.close_session(query.session)


def _running(query):
    message = "Asynchronous execution in progress."
    return Reply({"code": "333334", "message": message, "statementHandle": query.id}, 202)
