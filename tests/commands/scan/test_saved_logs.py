import bz2
import gzip
import io
import json
import lzma
import random
import struct
import time
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.commands.scan.command import Scan
from agent.config.schema import Config
from detectors.saved.archives import zstd
from tests.testbed import driver
from tests.testbed.scanning import events_and_errors, scanned
from tests.testbed.xz import xz_with_dictionary

LINE = driver.xid(79, pid=12)
LOG = f"[ 1.000000] usb 1-1: new device\n[ 2.000000] {driver.xid(13)}\n[ 3.000000] {LINE}\n"


def read(data):
    events, errors = events_and_errors(data)
    assert errors == []
    return events


def codes_and_error(data):
    events, (error,) = events_and_errors(data)
    return [located.sighting.finding.code for located in events], error


def zstd_with_window(content, mebibytes):
    """A frame of one uncompressed block, as in RFC 8878. The size is a power of two."""
    header = b"\x28\xb5\x2f\xfd\0" + bytes([(mebibytes.bit_length() + 9) << 3])
    return header + (len(content) << 3 | 1).to_bytes(3, "little") + content


def codes(data):
    return [located.sighting.finding.code for located in read(data)]


@pytest.mark.parametrize(
    "form",
    [
        "@",
        "4,1227,437812449932,c;@",
        "4,1227,437812449932,-,caller=T19;@",
        "[  123.456789] @",
        "[  123.456789] [ T1946] @",
        "[  123.456789][    C3] @",
        "[  123.456789 <    0.000012>] @",
        "[Sun Feb 23 16:24:18 2025] @",
        "[So Feb 23 16:24:18 2025] @",
        "kern  :warn  : [  123.456789] @",
        "kern  :warn  : 2025-01-21T04:41:44,283575+00:00 @",
        "<4>[  123.456789] @",
        "[Dec25 05:31] @",
        "[  +0.000844] @",
        "Dec  2 10:43:35 gpu-a kernel: [240314.528856] @",
        "Dec  2 10:43:35 gpu-a @",
        "Dec  2 10:43:35 gpu-a kern.warn kernel: [240314.528856] @",
        "2026-11-24T11:45:53.812307+05:30 gpu-a kernel: @",
        "<4>1 2026-11-24T11:45:53.812307Z gpu-a kernel - - - @",
        "Apr 24 12:04:06 gpu-a kernel: message repeated 8 times: [ @]",
        "kwi 15 07:56:59 gpu-a kernel: @",
        "4月 20 19:55:29 gpu-a kernel: @",
        "Mon 2026-03-02 10:00:00 CET gpu-a kernel: @",
        "[  123.456789] gpu-a kernel: @",
        "1772445600.123456 gpu-a kernel: @",
        "MESSAGE=@",
        "    MESSAGE=@",
        '{"_TRANSPORT":"kernel","MESSAGE":"@"}',
        '{\n "dmesg": [\n {\n "pri": 4,\n "time": 12.5,\n "msg": "@"\n }\n ]\n}',
        '{"log":"[ 12.500000] @\\n","stream":"stdout"}',
        "192.0.2.19: kern: warning: [2026-04-22T21:25:20.458998481Z]: @",
        "21:15:17  @",
        '<4>1 2026-03-02T10:00:00+00:00 gpu-a kernel - - [meta sequenceId="12"] @',
        "gpu-a | CHANGED | rc=0 | (stdout) [123.456789] @",
        "logs/host=gpu-a/kern.log:Mar  2 10:00:00 gpu-a kernel: [123.456789] @",
        '2026-03-02T10:00:00Z {host="gpu-a"} Mar  2 10:00:00 gpu-a kernel: [123.456789] @',
        '"2026-03-02","gpu-a","Mar  2 10:00:00 gpu-a kernel: @"',
        "[2026-03-02 10:00:00] gpu-a: [123.456789] @",
        "Mar 02 10:00:00 gpu-a unknown: @",
        "here's what it said: @",
        "_TRANSPORT=stdout\nMESSAGE=other\n\nMESSAGE=@\n_TRANSPORT=kernel\n\n_TRANSPORT=stdout\n\n",
        "/var/log/kern.log.1:812:Dec  2 10:43:35 gpu-a kernel: [240314.528856] @",
        "gpu-017: [Sun Feb 23 16:24:18 2025] @",
        "> `[  123.456789] @`",
        '2026-03-02T10:00:00Z,gpu-a,"@"',
        'time=2026-03-02T10:00:00Z host=gpu-a msg="@"',
        "\ufeff@",
        "\x1b[32m[  123.456789] \x1b[0m\x1b[33mNVRM\x1b[0m" + LINE.removeprefix("NVRM"),
        LINE.replace("Xid", "\x1b[01;31m\x1b[KXid\x1b[m\x1b[K"),
        LINE.replace(" ", "\xa0"),
    ],
)
def test_the_line_is_found_under_every_wrapper(form):
    (located,) = read(form.replace("@", LINE))
    found = located.sighting.finding
    assert (found.code, found.pci, found.pid, found.process) == (79, driver.GPU, 12, "python3")


@pytest.mark.parametrize(
    "form",
    [
        '[ 12.000000] audit: type=1400 name="@"',
        '[ 12.000000] audit: type=1400 name="kernel: @"',
        'audit: type=1400 name="[ 1.000000] @"',
        "4,12,1000,-;job[7]: segfault in @",
        "4,12,1000,-;job[7]: segfault in x\\x0a@",
        "Dec  2 10:43:35 gpu-a kernel: 4,1,5,[7]: segfault in ;@",
        pytest.param(f"[ 1.000000] {'x' * 20_000} @", id="past-the-longest-message"),
        "Dec  2 10:43:35 gpu-a kernel: overlayfs: failed to resolve '@'",
        "Dec  2 10:43:35 gpu-a sshd[81]: Invalid user @",
        "Dec  2 10:43:35 gpu-a job: @",
        "Dec  2 10:43:35 gpu-a job: kernel: [123.456789] @",
        "2025-01-21T04:41:44,283575+00:00 overlayfs: failed to resolve @",
        "[Dec25 05:31] overlayfs: failed to resolve @",
        "192.0.2.19: kern: warning: [2026-04-22T21:25:20.458998481Z]: overlayfs: @",
        "overlayfs: failed to resolve '/tmp/@': -2",
        "$ dmesg | grep '@'",
        "MESSAGE=@\n_TRANSPORT=stdout\n\n",
        '{"_TRANSPORT":"stdout","MESSAGE":"@"}',
    ],
)
def test_an_xid_quoted_by_other_text_is_counted_apart(form):
    _, (result,) = scanned(form.replace("@", LINE))
    assert (result.tally.rows, result.counts.quoted) == ({}, 1)


@pytest.mark.parametrize(
    "saved",
    [
        LOG.replace("\n", "\r\n").encode(),
        LOG.replace("\n", "\r").encode(),
        LOG.rstrip().encode(),
        *(LOG.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le")),
        ("\ufeff" + LOG).encode("utf-16-be"),
        gzip.compress(LOG.replace("\n", "\r\n").encode("utf-16")),
        gzip.compress(LOG[:50].encode()) + gzip.compress(LOG[50:].encode()),
        gzip.compress(gzip.compress(LOG.encode())),
        bz2.compress(LOG.encode()),
        lzma.compress(LOG.encode()),
        xz_with_dictionary(LOG.encode(), 64),
        bz2.compress(LOG[:50].encode()) + bz2.compress(LOG[50:].encode()),
        lzma.compress(LOG[:50].encode()) + lzma.compress(LOG[50:].encode()),
        zstd.compress(LOG.encode("utf-16")),
        zstd.compress(LOG[:50].encode()) + zstd.compress(LOG[50:].encode()),
        gzip.compress(zstd.compress(LOG.encode())),
        zstd_with_window(LOG.encode(), 128),
        # pzstd opens with a frame to be skipped.
        struct.pack("<III", 0x184D2A50, 4, 0) + zstd.compress(LOG.encode()),
        b"\xff\xe9" + LOG.encode().replace(b"] ", b"] \x80\x00\x07"),
        *(bytes(nuls) + LOG.encode() for nuls in (1, 2, 3, 100, 3_000_000)),
        b"BM " + LOG.encode(),
    ],
    ids=lambda saved: f"{saved[:4].hex()}-{len(saved)}",
)
def test_encoding_and_compression_change_nothing(saved):
    assert [(found.sighting.finding.code, found.line) for found in read(saved)] == [
        (13, 2),
        (79, 3),
    ]


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zstd.compress])
@pytest.mark.parametrize(
    ("kept", "cause"), [(slice(20), "cut short"), (slice(1, None), "damaged")], ids=["end", "start"]
)
def test_a_later_stream_that_lacks_a_part_is_an_error_after_the_first(compress, kept, cause):
    found, error = codes_and_error(compress(LOG.encode()) + compress(LOG.encode())[kept])
    assert (found, cause in error) == ([13, 79], True)


def test_a_zstd_window_that_is_too_large_is_refused_with_its_cure():
    found, error = codes_and_error(zstd.compress(LOG.encode()) + zstd_with_window(b"more", 256))
    assert (found, "zstdcat --long=31" in error) == ([13, 79], True)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_coloured_wide_log_keeps_its_letters(encoding):
    line = f"\x1b[32m[ 1.000000] \x1b[0m\x1b[33m{driver.xid(79, pid=1, name='训练')}\x1b[0m\n"
    (located,) = read(f"\ufeff{line}".encode(encoding))
    assert located.sighting.finding.process == "训练"


@pytest.mark.parametrize("indent", [None, 2])
def test_journal_json_may_give_the_message_as_bytes(indent):
    message = list(driver.xid(31, pid=5, name="a\x01b").encode())
    (located,) = read(json.dumps({"MESSAGE": message}, indent=indent))
    assert located.sighting.finding.code == 31


def test_journal_export_may_give_the_message_with_a_length():
    message = f"{LINE}\x01".encode()
    assert codes(b"MESSAGE\n" + struct.pack("<Q", len(message)) + message + b"\n\n") == [79]


def test_the_lengths_in_a_journal_export_do_not_make_it_wide_text():
    messages = [f"{driver.xid(code)}\nmore".encode() for code in (13, 79)] * 20
    export = b"".join(b"MESSAGE\n%b%b\n\n" % (struct.pack("<Q", len(m)), m) for m in messages)
    assert codes(export) == [13, 79] * 20


def test_a_whole_dmesg_json_on_one_line_gives_every_record():
    records = [{"pri": 4, "time": 1.5, "msg": driver.xid(code)} for code in (13, 79)]
    assert codes(json.dumps({"dmesg": records})) == [13, 79]


@pytest.mark.parametrize("newline", ["\\x0a", "#012", "\n        ", "\nDec  2 10:43:35 h kernel: "])
def test_the_three_line_loss_is_one_finding_however_it_is_joined(newline):
    lines = (
        "NVRM: The NVIDIA GPU 0000:3b:00.0",
        "NVRM: (PCI ID: 10de:2330) installed in this system has",
        "NVRM: fallen off the bus and is not responding to commands.",
    )
    assert [found.sighting.finding.pci for found in read(newline.join(lines))] == [driver.GPU]


@pytest.mark.parametrize(
    ("form", "first", "second"),
    [
        ("[{}.000000] @", "100", "7300"),
        ("4,1,{}000000,-;@", "100", "7300"),
        ("Dec  2 {}:00:00 h kernel: @", "10", "12"),
        ("[Dec25 {}:00] @", "10", "12"),
        ("177244{}.123456 h kernel: @", "0100", "7300"),
        ("[{}.000000 <    0.000008 >] h kernel: @", "100", "7300"),
        ("kwi 15 {}:00:00 h kernel: @", "10", "12"),
        ("[Sun Feb 23 {}:00:00 2025] @", "10", "12"),
        ("2025-01-21T{}:00:00,283575+00:00 @", "10", "12"),
        ("log:Dec  2 {}:00:00 h kernel: @", "10", "12"),
        ('{{"_SOURCE_MONOTONIC_TIMESTAMP":"{}000000","MESSAGE":"@"}}', "100", "7300"),
        ("__MONOTONIC_TIMESTAMP={}000000\nMESSAGE=@\n", "100", "7300"),
        ('"time": {}.0,\n"msg": "@"', "100", "7300"),
    ],
)
def test_the_time_between_lines_is_known(monkeypatch, form, first, second):
    # On the eve of a date with no year, two of its hours can fall in different years.
    monkeypatch.setattr(time, "time", datetime.fromisoformat("2026-06-01T00:00Z").timestamp)
    early, late = read("\n".join(form.format(t).replace("@", LINE) for t in (first, second)))
    assert late.sighting.clock - early.sighting.clock == pytest.approx(7200)


def test_lines_across_block_boundaries_are_whole_and_numbered():
    found = read(f"{'x' * 997}\r\n{LINE}\r\n" * 4000)
    assert [located.line for located in found] == list(range(2, 8001, 2))


def test_a_cut_archive_gives_what_it_has_and_then_the_error():
    noise = random.Random(1).randbytes(100_000).hex()
    found, error = codes_and_error(gzip.compress((LOG + noise).encode())[:-5000])
    assert (found, "cut short" in error) == ([13, 79], True)


@pytest.mark.parametrize(
    ("data", "cure"),
    [
        (b"LPKSHHRH" + bytes(99), "journalctl"),
        (b"\x28\xb5\x2f\xfd....", "zstdcat"),
        (bytes(257) + b"ustar\0" + bytes(999), "damaged"),
        (gzip.compress(b"PK\x03\x04" + bytes(99)), "damaged"),
        (b"%PDF-1.7", "PDF"),
        (random.Random(1).randbytes(9000), "not a text log"),
    ],
    ids=["journal", "zstd", "tar", "zip", "pdf", "noise"],
)
def test_a_file_that_is_no_text_is_refused_not_called_clean(data, cure):
    found, error = codes_and_error(data)
    assert (found, cure in error) == ([], True)


def test_a_line_that_never_ends_is_refused_after_what_came_before_it():
    log = io.BufferedReader(io.BytesIO(LOG.encode() + b"x" * (20 << 20)))
    found = []
    scan = Scan(Config(), lambda located, *_: found.append(located.sighting.finding.code))
    scan.read_stream(log, "log")
    (error,) = scan.errors
    assert "line of over 8 MiB" in error
    assert (found, log.tell() < 9 << 20) == ([13, 79], True)


def test_a_line_just_within_the_limit_hides_nothing():
    assert codes(f"{'x' * (8 << 20)}\n{LOG}") == [13, 79]


@pytest.mark.parametrize(
    "opening",
    [driver.xid(154, body="GPU recovery action changed from"), "[ 1.5"],
    ids=["advice", "uptime"],
)
def test_padding_does_not_stall_the_reader(opening):
    """A pattern that backtracks over the spaces would run into the suite's timeout."""
    assert codes(f"{opening}{' ' * 16_000}! NVRM\n" * 1000 + LINE)[-1] == 79


def test_a_process_cannot_pass_for_a_boot():
    _, (result,) = scanned("[ 9.000000] Linux version 6[77]: segfault at 0\n")
    assert not result.counts.boots


PIECES = [
    "NVRM: ",
    "Xid (",
    "[1.5] ",
    '{"MESSAGE":',
    '"',
    "\\",
    "[9,",
    "]",
    "9" * 30,
    "kernel: ",
    "\r",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=5), max_size=12))
def test_no_line_hides_the_next(pieces):
    assert codes(f"a log\n{''.join(pieces)}\n{LINE}\n")[-1] == 79
