"""Keys for MinIO that can read one bucket and write another."""

import hashlib
import hmac
import json
import re
from datetime import UTC, datetime
from urllib.parse import urlencode, urlsplit
from urllib.request import Request

from servers import DIRECT, Cloud

POLICY = {
    "Version": "2012-10-17",
    "Statement": [
        {"Effect": "Allow", "Action": ["s3:GetObject", "s3:ListBucket"], "Resource": ["arn:aws:s3:::one*"]},
        {"Effect": "Allow", "Action": ["s3:*"], "Resource": ["arn:aws:s3:::two*"]},
    ],
}


def developer_keys(minio: Cloud) -> dict[str, str]:
    """Options that can only read the bucket `one`, and can write `two`."""
    endpoint, time = minio.options["aws_endpoint"], datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ")
    body = urlencode({"Action": "AssumeRole", "Version": "2011-06-15", "Policy": json.dumps(POLICY)})
    # Signature version 4.
    scope, key = f"{time[:8]}/us-east-1/sts/aws4_request", f"AWS4{minio.options['aws_secret_access_key']}".encode()
    headers = f"host:{urlsplit(endpoint).netloc}\nx-amz-date:{time}\n"
    request = f"POST\n/\n\n{headers}\nhost;x-amz-date\n{hashlib.sha256(body.encode()).hexdigest()}"
    signed = f"AWS4-HMAC-SHA256\n{time}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    for part in [*scope.split("/"), signed]:
        key = hmac.digest(key, part.encode(), "sha256")
    credential = f"{minio.options['aws_access_key_id']}/{scope}"
    authorization = f"AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders=host;x-amz-date, Signature={key.hex()}"
    with DIRECT.open(Request(endpoint, body.encode(), {"X-Amz-Date": time, "Authorization": authorization})) as reply:
        fields = dict(re.findall(r"<(\w+)>([^<]*)</", reply.read().decode()))
    return minio.options | {
        "aws_access_key_id": fields["AccessKeyId"],
        "aws_secret_access_key": fields["SecretAccessKey"],
        "aws_session_token": fields["SessionToken"],
    }
