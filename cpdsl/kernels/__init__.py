import numpy as np

# glibc hands freed memory back at once, to fault it in again for the next temporary, until a larger block has
# been freed (mallopt(3), M_MMAP_THRESHOLD). That costs a small fit a tenth of its time. No page is touched.
np.empty(8 * 2**20, np.uint8)
