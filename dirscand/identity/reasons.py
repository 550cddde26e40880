"""The words in which `explain` says why a file got its verdict."""

from dirscand.ledger.model import Reason

WORDS = {
    Reason.UNKNOWN_CONTENT: "new: no file that it is linked to has had this content",
    Reason.SAME_PATH: "continues the file that had this path",
    Reason.SAME_INODE: "continues the file that had this inode",
    Reason.KEPT_MTIME: "continues a file that has gone, and whose mtime it kept",
    Reason.COMPRESSED: "continues a file that was compressed or unpacked",
    Reason.ROTATED: "continues the log that its name is a rotation of",
    Reason.ROTATED_AGAIN: "continues another rotation of the same log",
    Reason.OUTLIVED_ORIGINAL: "continues the file that it was a copy of, which has lost that content",
    Reason.OUTGREW_ORIGINAL: "continues a shorter file that has stayed behind",
    Reason.SAME_FILE: "another name of the same file",
    Reason.COPY: "a mere copy",
    Reason.SHORTER_COPY: "a shorter copy; the lines that it lacks were read from the original",
    Reason.REWRITTEN: "new: it was rewritten, and the old content is found nowhere else",
    Reason.NEXT_GENERATION: "new: what this path held has gone to another file",
    Reason.MISSED_GENERATION: "new: a generation of a selected log that came and went between two runs",
    Reason.NEVER_GREW: "new: the equal file beside it is still there and has never grown, so it is no log",
    Reason.IN_THE_MAKING: "it may be a copy that is still being made",
    Reason.ORIGINAL_FIRST: "it is a copy of a file that has to be read first",
    Reason.HISTORY: "not selected, and rotated before this consumer's first run",
    Reason.UNRELATED: "not selected, and its bytes continue no selected file",
    Reason.UNREADABLE: "it, or the file that it may be a copy of, cannot be read",
    Reason.WITHDRAWN: "the backup of a file that was corrected; its rows were withdrawn",
}
