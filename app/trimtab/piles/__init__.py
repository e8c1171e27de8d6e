"""Find the texts of an unlabelled pile that are worth a label, and word the question to a teacher."""
