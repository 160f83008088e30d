import pytest

from anftrace.telemetry import (
    DelegateSource,
    DelegateStatus,
    Severity,
    StatusCode,
    attach,
    report_delegate_settings,
    report_delegate_status,
)


def test_a_delegates_status_has_its_own_numbers():
    status = DelegateStatus(DelegateSource.XNNPACK, 3)
    assert status.code == 4 << 32 | 3
    assert DelegateStatus.from_code(status.code) == status != StatusCode.from_code(status.code)
    assert DelegateStatus().code == 0 and DelegateStatus.from_code(99 << 32).source == 99
    with pytest.raises(ValueError, match="32 unsigned bits"):
        DelegateStatus(1, -1)


def test_a_custom_delegates_events_carry_its_name():
    events = []
    with attach(events.append):
        report_delegate_settings(DelegateSource.GPU, {"precision": "f16"})
        report_delegate_status("npu", DelegateStatus(status=5))
    assert [(e.category, e.severity, e.status) for e in events] == [
        ("delegate_settings", Severity.INFO, None),
        ("npu.delegate_status", Severity.WARNING, DelegateStatus(0, 5)),
    ]
    assert events[0].attributes == {"delegate": "GPU", "settings": {"precision": "f16"}}


def test_with_no_sink_the_settings_are_not_even_read():
    class Settings(dict):
        def items(self):
            reads.append(self)
            return super().items()

    reads = []
    report_delegate_settings("npu", Settings())
    assert reads == []
