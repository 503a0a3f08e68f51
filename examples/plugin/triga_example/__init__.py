"""An example plug-in. Install it beside Triga: .venv/bin/pip install examples/plugin"""
