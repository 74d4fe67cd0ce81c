"""Files that are secret by their name or their content."""

import re
from fnmatch import translate
from pathlib import PurePath

from fim_lsp.privacy.secret_shapes import PRIVATE_KEY
from fim_lsp.syntax.languages import PLAIN_TEXT, detect_language

_DATA_EXTENSIONS = [
    "",
    ".json",
    ".yaml",
    ".yml",
    ".toml",
    ".ini",
    ".cfg",
    ".conf",
    ".xml",
    ".txt",
    ".csv",
    ".properties",
]
_SECRET_NAMES = [
    *[".env*", "*.env", ".decrypted~*", "*.decrypted", "*.dec", ".dev.vars", ".flaskenv"],
    *["*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.gpg", "*.asc", "*.kdbx"],
    *["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "id_*_sk"],
    *[
        ".netrc",
        "_netrc",
        ".npmrc",
        ".pypirc",
        ".pgpass",
        ".my.cnf",
        ".htpasswd",
        ".s3cfg",
        ".boto",
        ".authinfo",
    ],
    *[
        ".vault-token",
        "kubeconfig",
        "*.kubeconfig",
        "*.tfvars",
        "*.tfvars.json",
        "*.tfstate",
        "*.tfstate.backup",
    ],
    *["auth.json", "client_secret*.json", "service[-_]account*.json", "*.secret", "*.secrets"],
    *[stem + extension for stem in ("*credentials", "secret", "*secrets", "token") for extension in _DATA_EXTENSIONS],
]
_SECRET_NAMES += [
    stem + extension
    for stem in ("vault", "vault[._-]*", "*[._-]vault", "*.enc", "*.dec", "*.sops", "*.decrypted", "*.secret")
    for extension in (".yml", ".yaml", ".json")
]
_SECRET_PATHS = [
    *["*/.ssh/*", "*/.gnupg/*", "*/.aws/*", "*/.kube/*", "*/.docker/config.json", "*/gh/hosts.yml", "/run/secrets/*"],
    *["*/.ansible/tmp/*", "*/ansible-local-*/*", "*/sops/age/*", "*/.password-store/*", "*/.vault[_-]pass*"],
    # pass and gopass decrypt into a temporary directory for editing.
    *["*/pass.?????????????/*", "/dev/shm/pass.*", "*/gopass-edit*"],
]
# These are secret only as data: `secrets/store.py` and `app.env.ts` are code.
_SECRET_DATA_PATH = re.compile(r"/\.?secrets/|[/._-]secrets?\.[^/]+$|\.env\.[^/]+$")
_TEMPLATE_NAME = re.compile(r"[._-](example|sample|template|dist)(\.\w+)?$")
_TRANSLATION_PATH = re.compile(r"/(locales?|i18n|l10n|lang|translations)/(.*/)?(auth|token|credentials)\.\w+$")
_SECRET_NAME = re.compile("|".join(map(translate, _SECRET_NAMES)))
_SECRET_PATH = re.compile("|".join(map(translate, _SECRET_PATHS)))
# The suffixes that editors and users append to the name of a backup copy.
_BACKUP_SUFFIX = re.compile(r"(~|\.(bak|old|orig|backup|local|tmp))+$")
_SECRET_MANIFEST = re.compile(r"""^[ \t\ufeff-]*"?kind"?:[ \t]*["']?Secret["']?,?[ \t]*(#.*)?\r?$""", re.MULTILINE)
_DATA_LANGUAGES = (PLAIN_TEXT.name, "json", "yaml", "toml")


def is_secret_file(path: str, language_id: str = "") -> bool:
    original_path = PurePath(_BACKUP_SUFFIX.sub("", path.lower()))
    full_path = "/" + original_path.as_posix().lstrip("/")
    if _SECRET_PATH.match(full_path):
        return True
    if _TEMPLATE_NAME.search(original_path.name) or _TRANSLATION_PATH.search(full_path):
        return False
    is_secret_data = is_data_file(original_path.name) and _SECRET_DATA_PATH.search(full_path)
    return language_id in ("dotenv", "env") or bool(is_secret_data or _SECRET_NAME.match(original_path.name))


def is_data_file(path: str, language_id: str = "") -> bool:
    return detect_language(path, language_id).name in _DATA_LANGUAGES


def has_secret_marker(text: str) -> bool:
    """False if neither `contains_private_key` nor `contains_secret_manifest` can be true. No marker spans lines."""
    return "PRIVATE KEY" in text or "Secret" in text


def contains_private_key(text: str) -> bool:
    """Return whether `text` contains a PEM private key, which excludes a file or an unsaved buffer of any name."""
    return PRIVATE_KEY.search(text) is not None


def contains_secret_manifest(text: str) -> bool:
    """Whether `text` declares a Kubernetes Secret."""
    return "Secret" in text and _SECRET_MANIFEST.search(text) is not None
