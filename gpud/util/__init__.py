"""Small helpers that know nothing of machines or clouds."""
