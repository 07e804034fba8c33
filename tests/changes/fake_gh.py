"""A stand-in for ``gh api`` that keeps pull request 7's comments in the file $COMMENTS."""

import argparse
import json
import os
import subprocess
from pathlib import Path

ISSUES = "repos/shop/warehouse/issues"
PAGE_SIZE = 30


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("command", choices=["api"])
    parser.add_argument("endpoint")
    parser.add_argument("--method", default="GET")
    parser.add_argument("--field")
    parser.add_argument("--jq", default=".")
    parser.add_argument("--paginate", action="store_true")
    parser.add_argument("--silent", action="store_true")
    request = parser.parse_args()
    if request.method == os.environ.get("FAILING_METHOD"):
        raise SystemExit("gh: Bad Gateway (HTTP 502)")

    path = Path(os.environ["COMMENTS"])
    comments = json.loads(path.read_text())
    by_endpoint = {f"{ISSUES}/comments/{comment['id']}": comment for comment in comments}
    is_listing = request.endpoint == f"{ISSUES}/7/comments"
    body = request.field and Path(request.field.removeprefix("body=@")).read_text()
    if request.method == "GET" and is_listing:
        for start in range(0, len(comments) if request.paginate else 1, PAGE_SIZE):
            page = json.dumps(comments[start : start + PAGE_SIZE])
            subprocess.run(["jq", "-r", request.jq], input=page, text=True, check=True)
    elif request.method == "POST" and is_listing:
        author = {"login": "github-actions[bot]"}
        comments.append({"id": len(comments) + 1, "user": author, "body": body})
    elif request.method == "PATCH" and request.endpoint in by_endpoint:
        by_endpoint[request.endpoint]["body"] = body
    else:
        raise SystemExit("gh: Not Found (HTTP 404)")
    path.write_text(json.dumps(comments))


if __name__ == "__main__":
    main()
