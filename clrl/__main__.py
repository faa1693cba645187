from clrl.cli.main import app

app(prog_name="clrl")
