"""The top of the page: the verdict, and how far it can be relied on."""

from datetime import timedelta

from pdbaudit.audit.coverage import idle_checks
from pdbaudit.checks import CHECKS
from pdbaudit.common.wording import count
from pdbaudit.report.comparison import Comparison

OLD_AFTER = timedelta(days=1)


class Overview:
    def __init__(self, comparison: Comparison) -> None:
        self._comparison, audit = comparison, comparison.audit
        self.left_out = [check for check in CHECKS if check not in audit.checks]
        idle = dict(idle_checks(audit.fleet, audit.policy, audit.checks))
        self.checks_run, self.all_checks = len(audit.checks) - len(idle), len(CHECKS)
        said = {(gap.check, gap.reason) for gap in audit.unchecked}
        self.idle = {check: why for check, why in idle.items() if (check, why) not in said}
        self.gaps = len(self.left_out) + len(audit.unchecked) + len(comparison.unseen)
        self.not_checked = self.gaps + len(self.idle)
        self.news = sum(each.is_news for each in comparison.open)
        self.age = comparison.now - audit.fleet.catalogs.clock
        self.is_old = self.age >= OLD_AFTER
        self.selection = []
        for name, values in vars(audit.selected.selection).items():
            self.selection += [f"--{name.removesuffix('s')} {value}" for value in values]

    @property
    def headline(self) -> str:
        found, parts = self._comparison.audit.severities, []
        if alarms := [count(found[each], each) for each in ("error", "warning") if found[each]]:
            verb = "needs" if found["error"] + found["warning"] == 1 else "need"
            parts.append(f"{' and '.join(alarms)} {verb} attention")
        if collapsed := len(self._comparison.collapsed):
            parts.append(f"sharing has collapsed in {count(collapsed, 'place')}")
        if senders := len(self._comparison.new_senders):
            parts.append(f"{count(senders, 'sender is', 'senders are')} new")
        unseen = [known for known, _ in self._comparison.unseen if known.severity != "info"]
        if unseen:
            earlier = count(len(unseen), "earlier finding was", "earlier findings were")
            parts.append(f"{earlier} not rechecked")
        if parts:
            text = "; ".join(parts)
            return text[0].upper() + text[1:]
        is_partial = self.gaps or self.selection
        return "No errors or warnings" + (" in what was checked" if is_partial else "")

    @property
    def age_in_words(self) -> str:
        for unit in ("day", "hour", "minute"):
            if (number := self.age // timedelta(**{f"{unit}s": 1})) > 0:
                return count(number, unit)
        return ""
