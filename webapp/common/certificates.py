"""Makes Redis's TLS certificate. Workers get it over HTTPS and trust no other, so it can be self-signed."""

from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_PEM = serialization.Encoding.PEM
# It is valid whatever a host's clock says. RFC 5280 gives this end date to a certificate that does not expire.
_VALID = datetime(2000, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)


def new_key() -> str:
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()


def self_signed(key_text: bytes) -> str:
    key = serialization.load_pem_private_key(key_text, None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    name = x509.Name.from_rfc4514_string("CN=Triga's Redis")
    unsigned = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *_VALID)
    return unsigned.sign(key, hashes.SHA256()).public_bytes(_PEM).decode()
