"""Ray's auth token and the Redis password, stored in the home directory, never the repository."""

import secrets
from pathlib import Path


def ensure_private_directory(directory: Path) -> Path:
    """Create `directory` if it is missing, set its mode to 0700, and return it."""
    directory.mkdir(parents=True, exist_ok=True)
    directory.chmod(0o700)
    return directory


def get_redis_password_path() -> Path:
    return ensure_private_directory(Path.home() / ".foray" / "secrets") / "redis_password"


def ensure_secrets() -> Path:
    """Create the token and the password if they are missing, and return their directory."""
    from ray.autoscaler._private.auth_token import load_or_create_cluster_token

    password_path = get_redis_password_path()
    if not password_path.exists():
        password_path.write_text(secrets.token_hex(32))
    token_path = password_path.with_name("ray_token")
    token_path.write_text(load_or_create_cluster_token())
    # The directory's mode excludes other users. A container mounts only the files, and its user
    # must be able to read them.
    for path in (password_path, token_path):
        path.chmod(0o644)
    return password_path.parent
