import sys
from pathlib import Path

Path("last.txt").write_text(sys.argv[1])
print("val_loss =", sys.argv[1].partition("=")[2])
