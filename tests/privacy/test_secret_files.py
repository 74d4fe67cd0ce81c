import pytest

from fim_lsp.privacy.exclusion_policy import ExclusionPolicy
from fim_lsp.privacy.secret_files import contains_private_key, is_secret_file

SECRET_PATHS = """
.env .env.local .ENV .envrc prod.env certs/server.key tls.pem id_ed25519 .netrc .npmrc .git-credentials
credentials.json secrets.yaml secrets.yaml.bak terraform.tfvars /home/u/.aws/config /home/u/.kube/config
vault.yml /home/u/.ansible/tmp/ansible-local-1/tmpab12.yml prod.enc.yaml .decrypted~prod.yaml secrets.prod.yaml
secrets/db.yaml app.env.production .kube/prod.yaml /dev/shm/pass.Ab3dEf6hIj9kL/x1Y2z3-mail.txt
/tmp/pass.Ab3dEf6hIj9kL/x1Y2z3-mail.txt /home/u/.config/sops/age/keys.txt auth.json"""
ORDINARY_PATHS = """
environment.py env.py secrets.py credentials.ts keyboard.c id_rsa_test.go tokenizer.json config Untitled-1
locales/en/auth.json .env.example secrets/store.py app.env.ts vault.go"""


@pytest.mark.parametrize("path", SECRET_PATHS.split())
def test_secret_file_path_is_detected(path):
    assert is_secret_file(path)


@pytest.mark.parametrize("path", ORDINARY_PATHS.split())
def test_ordinary_file_path_is_not_secret(path):
    assert not is_secret_file(path)


def test_symlink_to_a_secret_file_is_excluded(tmp_path):
    (tmp_path / "notes.txt").symlink_to(tmp_path / ".env")
    assert ExclusionPolicy(str(tmp_path / "notes.txt")).get_exclusion_reason()


def test_dotenv_language_id_marks_a_file_as_secret():
    assert is_secret_file("Untitled-1", "dotenv")


def test_private_key_header_without_key_data_is_not_secret():
    header = "-----BEGIN RSA PRIVATE KEY-----"
    assert not contains_private_key(f"if pem.startswith('{header}'):\n    load(pem)\n")
    assert contains_private_key('{"private_key": "' + header + "\\n" + "abc1" * 16)
