"""How `import cudnn` finds us in the processes that a script under `python -m cudnn_fe run` starts."""

from cudnn_fe.compat import install

if __name__ == "cudnn":
    install()
