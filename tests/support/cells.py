"""For tests of `run_code`."""

import io
import zipfile


def run(box, code, **options):
    """Runs a cell that must not fail."""
    ran = box.run_code(code, **options)
    assert ran.error is None, ran.error
    return ran


def printed(box, code, **options):
    return "".join(run(box, code, **options).logs.stdout)


def offer_wheel(box, name):
    """Puts a package in /tmp/wheels, whose module has `ANSWER`."""
    about, wheel = f"{name}-1.0.dist-info", io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as files:
        files.writestr(f"{name}.py", "ANSWER = 42\n")
        files.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        files.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        files.writestr(f"{about}/RECORD", "")
    box.files.write(f"/tmp/wheels/{name}-1.0-py3-none-any.whl", wheel.getvalue())
