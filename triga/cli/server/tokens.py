"""`triga token create`: makes an API token directly in the database."""

from pathlib import Path

from triga.cli.server import services
from triga.cli.terminal import stderr
from triga.core.errors import BadInput


def create(data_dir: Path | None, username: str | None, name: str) -> None:
    installation = services.installation_in(data_dir)
    if not installation.data_dir.exists():
        stderr.print(f"{installation.data_dir} is new. The token will work once `triga up` serves that folder.")
    with services.django_for(installation):
        from triga.webapp.accounts import audit
        from triga.webapp.accounts import services as accounts
        from triga.webapp.accounts.models import User

        services.upgrade(installation, as_server=False)
        admin = accounts.first_admin()
        user = User.objects.filter(username=username, is_active=True).first() if username else admin
        if user is None:
            raise BadInput.at("--user", f"There is no active user {username}.")
        secret = accounts.create_token(user, by=audit.COMMAND_LINE, name=name)
        stderr.print(f"A token for {user.username}. It is shown only once.")
        print(secret)
